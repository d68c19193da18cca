/* `portero tools`: what this run may do, as the broker describes it. */
#include <stdio.h>

#include "capsule/client/mcp/mcp.h"
#include "tools/commands.h"
#include "tools/inside/inside.h"

static const char usage[] =
    "Usage: portero tools [--servers]\n"
    "Prints what this run may do, as a JSON object. It runs inside a capsule.\n"
    "\n"
    "  --servers  also start each mcp.NAME server, and list the tools that it offers\n";

int command_tools(int argc, char **argv)
{
    bool with_servers = false;

    if (inside_wants_help(argc, argv)) {
        fputs(usage, stdout);
        return 0;
    }
    for (int i = 1; i < argc; i++) {
        if (equal(argv[i], "--servers")) {
            with_servers = true;
        } else if (!equal(argv[i], "--json")) { /* what other commands need, and this one does */
            fputs(usage, stderr);
            return EXIT_USAGE;
        }
    }
    struct fault fault;
    AUTO_JSON json_t *run = mcp_describe_run(with_servers, &fault);
    if (!run)
        die("%s", fault.text);
    AUTO_FREE char *text = rpc_dump(run, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    puts(text);
    return 0;
}
