/* `portero mcp`: the granted tools as an MCP server on standard input and output. */
#include <stdio.h>

#include "capsule/client/mcp/mcp.h"
#include "proto/surroundings.h"
#include "tools/commands.h"
#include "tools/inside/inside.h"

static const char usage[] =
    "Usage: portero mcp\n"
    "Offers the granted tools as an MCP server on standard input and output, named with _ for the\n"
    "dot: fs_read, web_get, mcp_NAME_TOOL. It runs inside a capsule, so an agent outside starts\n"
    "\n"
    "  portero run --grant FILE -- portero mcp\n";

int command_mcp(int argc, char **argv)
{
    /* How the broker starts an mcp.NAME server in its jail. It confers nothing. */
    if (argc > 3 && equal(argv[1], "--bridge"))
        return mcp_bridge(argv[2], argv + 3);
    if (argc > 1) {
        bool asked = inside_wants_help(argc, argv);
        fputs(usage, asked ? stdout : stderr);
        return asked ? 0 : EXIT_USAGE;
    }
    if (!place_is_capsule())
        die("this only works inside a capsule: portero run --grant FILE -- portero mcp");
    return mcp_serve();
}
