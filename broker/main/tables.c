#include "broker/main/tables.h"

extern const struct tool fs_read_tool, fs_list_tool, fs_write_tool, web_get_tool, web_request_tool,
    net_connect_tool, mail_send_tool, terminal_run_tool, db_tool, mcp_tool;

extern const struct part approvals_part, secrets_part, sources_part, drop_part, web_part, mail_part,
    terminal_part, db_part, mcp_part;

static const struct tool *const tools[TOOL_COUNT] = {
    [TOOL_FS_READ] = &fs_read_tool,
    [TOOL_FS_LIST] = &fs_list_tool,
    [TOOL_FS_WRITE] = &fs_write_tool,
    [TOOL_WEB_GET] = &web_get_tool,
    [TOOL_WEB_REQUEST] = &web_request_tool,
    [TOOL_NET_CONNECT] = &net_connect_tool,
    [TOOL_MAIL_SEND] = &mail_send_tool,
    [TOOL_TERMINAL_RUN] = &terminal_run_tool,
    [TOOL_DB_QUERY] = &db_tool,
    [TOOL_DB_WRITE] = &db_tool,
    [TOOL_MCP] = &mcp_tool,
};

const struct part *const parts[] = {
    &approvals_part, &operator_part, &secrets_part, &sources_part, &drop_part, &terminal_part,
    &db_part,        &mcp_part,      &web_part,     &mail_part,    NULL,
};

static void refuse(struct call *call)
{
    if (!outcome_refuses(attempt_decide(&call->attempt)->outcome))
        attempt_refuse(&call->attempt, OUTCOME_INVALID, "this tool takes no calls",
                       "it is in force from the start of the run");
}

const struct tool *tool_of(enum tool_id id)
{
    static const struct tool uncallable = {.prepare = refuse};
    return tools[id] ? tools[id] : &uncallable;
}
