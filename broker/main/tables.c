#include "broker/main/tables.h"

#define DECLARATION(id, name, ...) extern const struct handler name;
TOOL_TABLE(DECLARATION)

extern const struct part approvals_part, secrets_part, sources_part, drop_part, web_part, mail_part,
    terminal_part, db_part, mcp_part;

#define ROW(id, name, ...) [TOOL_##id] = &(name),
static const struct handler *const handlers[TOOL_COUNT] = {TOOL_TABLE(ROW)};

const struct part *const parts[] = {
    &approvals_part, &operator_part, &secrets_part, &sources_part, &drop_part, &terminal_part,
    &db_part,        &mcp_part,      &web_part,     &mail_part,    NULL,
};

const struct handler net_listen_handler;

static void refuse(struct call *call)
{
    if (!outcome_refuses(attempt_decide(&call->attempt)->outcome))
        attempt_refuse(&call->attempt, OUTCOME_INVALID, "this tool takes no calls",
                       "it is in force from the start of the run");
}

const struct handler *tool_of(enum tool_id id)
{
    static const struct handler uncallable = {.prepare = refuse};
    return id && handlers[id]->act ? handlers[id] : &uncallable;
}
