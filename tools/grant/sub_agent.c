/* Reads the grant that an agent wrote for a sub-agent. It opens no file, so there are no profiles.
 * Whether the grant is too wide is the launcher's question. Pure. */
#include "broker/launcher/grant/delegated.h"
#include "broker/shared/field.h"
#include "tools/grant/load.h"

#define ORIGIN "the sub-agent's grant"

/* An agent is not told what a server's command is. */
static void stand_in_for_commands(json_t *tools)
{
    json_t *entry;
    size_t index;

    json_array_foreach (tools, index, entry) {
        const char *name = json_string_value(json_object_get(entry, "name"));
        if (name && starts_with(name, "mcp.") && !json_object_get(entry, "command"))
            document_append(entry, "command", document_string(DELEGATED_COMMAND));
    }
}

struct grant *grant_parse_delegated(const void *text, size_t length, const struct grant_site *site,
                                    struct fault *fault)
{
    static const char *const runs_own[] = {"within", "setup", "users", "groups", "addOn"};
    AUTO_DOCUMENT json_t *own = document_load(text, length, ORIGIN, fault);

    if (!own)
        return NULL;
    for (size_t i = 0; i < COUNT(runs_own); i++)
        if (json_object_get(own, runs_own[i])) {
            fault_set(fault, 0, ORIGIN " cannot have \"%s\"; remove it", runs_own[i]);
            return NULL;
        }
    if (!json_object_get(own, "agent"))
        document_set(own, "agent", document_string(DELEGATED_UNNAMED));
    stand_in_for_commands(json_object_get(own, "tools"));
    AUTO_FREE char *whole = document_dump(own, false);
    return grant_parse(whole, strlen(whole), ORIGIN, site, fault);
}
