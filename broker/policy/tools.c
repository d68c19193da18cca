#include "broker/policy/tools.h"

#define DESCRIPTOR(id, handler, ...) [TOOL_##id] = {__VA_ARGS__},
const struct tool tool_table[TOOL_COUNT] = {[TOOL_UNKNOWN] = {.name = ""}, TOOL_TABLE(DESCRIPTOR)};

bool name_is_valid(const char *name)
{
    size_t length =
        strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-");
    return length > 0 && length <= NAME_MAX_LENGTH && !name[length] && !strchr(".-", name[0]);
}

enum tool_id tool_from_name(const char *name)
{
    if (starts_with(name, "mcp."))
        return name_is_valid(name + strlen("mcp.")) ? TOOL_MCP : TOOL_UNKNOWN;
    for (enum tool_id tool = TOOL_UNKNOWN; tool < TOOL_COUNT; tool++)
        if (equal(name, tool_name(tool)))
            return tool;
    return TOOL_UNKNOWN;
}

bool tool_is_never(const char *name)
{
    return equal(name, "grants.modify") || equal(name, "secrets.read") ||
           equal(name, "tools.register");
}

bool tool_listed(const struct list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++) {
        const char *item = list->items[i];
        if (ends_with(item, ".*") ? strncmp(item, name, strlen(item) - 1) == 0 : equal(item, name))
            return true;
    }
    return false;
}
