/* The one table of tools. A row says all that policy needs to know, and names the handler that
 * carries a call out; see "Adding a tool" in docs/architecture.md. */
#pragma once

#include "proto/base.h"

/* What a request names, and so how it is parsed and matched against an entry. */
enum target {
    TARGET_NONE,
    TARGET_PATH,
    TARGET_URL,
    TARGET_ADDRESS, /* HOST:PORT or unix:PATH */
    TARGET_PORT,
    TARGET_RECIPIENTS,
    TARGET_COMMAND,
    TARGET_DATABASE,
    TARGET_AGENT, /* any command; what bounds it is the grant that it runs under */
    TARGET_SERVER_TOOL,
};

enum tool_trait {
    TRAIT_OUTBOUND = 1,    /* can send data off the host */
    TRAIT_STREAMS = 2,     /* can still be given data after its decision */
    TRAIT_NEEDS_ENTRY = 4, /* acts through an entry's jail or server, so `ask` allows it once */
};

/* ROW(id, handler, name, target, least and most arguments, usage, what bounds it, traits) */
#define TOOL_TABLE(ROW)                                                                            \
    ROW(FS_READ, fs_open_handler, "fs.read", TARGET_PATH, 1, 1, "PATH", "every scope", 0)          \
    ROW(FS_LIST, fs_list_handler, "fs.list", TARGET_PATH, 1, 1, "PATH", "every scope", 0)          \
    ROW(FS_WRITE, fs_open_handler, "fs.write", TARGET_PATH, 1, 1, "PATH", "every scope", 0)        \
    ROW(WEB_GET, web_get_handler, "web.get", TARGET_URL, 1, 1, "URL", "the allowlist",             \
        TRAIT_OUTBOUND | TRAIT_STREAMS)                                                            \
    ROW(WEB_REQUEST, web_request_handler, "web.request", TARGET_URL, 2, 2, "METHOD URL",           \
        "the allowlist and methods", TRAIT_OUTBOUND | TRAIT_STREAMS)                               \
    ROW(NET_CONNECT, net_connect_handler, "net.connect", TARGET_ADDRESS, 1, 1,                     \
        "HOST:PORT or unix:PATH", "the allowlist", TRAIT_OUTBOUND | TRAIT_STREAMS)                 \
    ROW(NET_LISTEN, net_listen_handler, "net.listen", TARGET_PORT, 1, 1, "PORT", "the ports",      \
        TRAIT_OUTBOUND | TRAIT_STREAMS)                                                            \
    ROW(MAIL_SEND, mail_handler, "mail.send", TARGET_RECIPIENTS, 2, 2, "TO SUBJECT",               \
        "the recipients", TRAIT_OUTBOUND | TRAIT_NEEDS_ENTRY)                                      \
    ROW(TERMINAL_RUN, terminal_handler, "terminal.run", TARGET_COMMAND, 1, 4096,                   \
        "a command of at most 4096 arguments", "the allowlist", TRAIT_STREAMS | TRAIT_NEEDS_ENTRY) \
    ROW(DB_QUERY, db_handler, "db.query", TARGET_DATABASE, 2, 3, "NAME SQL [PARAMS]",              \
        "the databases", 0)                                                                        \
    ROW(DB_WRITE, db_handler, "db.write", TARGET_DATABASE, 2, 3, "NAME SQL [PARAMS]",              \
        "the databases", 0)                                                                        \
    ROW(AGENT_RUN, agent_handler, "agent.run", TARGET_AGENT, 1, 4096,                              \
        "a command of at most 4096 arguments", "the grant", 0)                                     \
    ROW(MCP, mcp_handler, "mcp.NAME", TARGET_SERVER_TOOL, 1, 1,                                    \
        "the name of one of the server's tools", "the allowlist", TRAIT_OUTBOUND)

#define TOOL_ID(id, ...) TOOL_##id,
enum tool_id {
    TOOL_UNKNOWN,
    TOOL_TABLE(TOOL_ID) TOOL_COUNT,
};

struct tool {
    const char *name;
    enum target target;
    size_t least_arguments, most_arguments;
    const char *usage, *bounds;
    unsigned traits;
};

extern const struct tool tool_table[TOOL_COUNT];

enum tool_id tool_from_name(const char *name);
bool tool_is_never(const char *name); /* refused whatever a grant says */

/* Whether a list such as `never` holds the tool, by name or as "fs.*". */
bool tool_listed(const struct list *list, const char *name);

enum {
    NAME_MAX_LENGTH = 64
};

bool name_is_valid(const char *name); /* of a profile, home, secret, database or server */

static inline const char *tool_name(enum tool_id tool)
{
    return tool_table[tool].name;
}

static inline bool tool_is_fs(enum tool_id tool)
{
    return tool_table[tool].target == TARGET_PATH;
}

static inline bool tool_is_web(enum tool_id tool)
{
    return tool_table[tool].target == TARGET_URL;
}
