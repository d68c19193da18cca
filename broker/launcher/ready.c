/* What the launcher works out for the broker at the start, beside the grant itself. */
#include "broker/launcher/launcher.h"

#include "broker/policy/match.h"

/* Whether the agent or a jail has it, or may be given it under `ask`. */
static bool has_tool(const struct grant *grant, const char *name)
{
    struct request get = {.id = tool_from_name(name), .tool = (char *)name, .method = "GET"};
    struct request head = {.id = get.id, .tool = get.tool, .method = "HEAD"};

    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry_serves(entry, &get) || entry_serves(entry, &head) ||
            (entry->jail && has_tool(entry->jail, name)))
            return true;
    }
    return list_has(&grant->ask, name) ||
           (get.id == TOOL_FS_LIST && list_has(&grant->ask, "fs.read")) ||
           (get.id == TOOL_WEB_GET && grant_asks_for_web(grant));
}

static void list_entries(Portero__KeyringSetup *setup, const struct grant *grant, uint32_t capsule)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        const struct endpoint *first = entry->endpoint_count ? entry->endpoints : NULL;

        if (entry->jail)
            list_entries(setup, entry->jail, (uint32_t)i + 1);
        if (!entry->secret)
            continue;
        Portero__KeyringSetup__Entry *listed = xcalloc(1, sizeof(*listed));
        portero__keyring_setup__entry__init(listed);
        listed->capsule = capsule;
        listed->tool = entry->name;
        listed->secret = entry->secret;
        listed->host = first && !first->wildcard ? first->host : NULL;
        listed->port = first ? first->port : 0;
        if (entry->databases) {
            listed->host = entry->databases->server.host;
            listed->port = entry->databases->server.port;
        }
        *APPEND(setup->entries, setup->n_entries) = listed;
    }
}

void ready_report(const struct launcher_state *state, Portero__Ready *ready)
{
    static Portero__KeyringSetup keyring = PORTERO__KEYRING_SETUP__INIT;
    const struct grant *grant = state->survey.grant;

    for (enum tool_id tool = TOOL_FS_READ; tool < TOOL_MCP; tool++)
        if (has_tool(grant, tool_name(tool)))
            *APPEND(ready->revocable, ready->n_revocable) = (char *)tool_name(tool);
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].tool == TOOL_MCP)
            *APPEND(ready->revocable, ready->n_revocable) = grant->entries[i].name;
    list_entries(&keyring, grant, 0);
    keyring.system = state->setup->system;
    ready->keyring = keyring.n_entries ? &keyring : NULL;
    ready->capsule_uid = state->mounts.capsule_uid;
    ready->capsule_gid = state->mounts.capsule_gid;
    if (state->setup->grant->site)
        ready->site_sha256 = state->setup->grant->site->sha256;
    ready->home = (char *)state->user.home;
}
