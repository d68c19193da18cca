/* Frees a grant. The broker never does: it keeps its own until it exits. */
#include "broker/compile/patterns.h"
#include "broker/launcher/grant/build.h"

void guards_free(struct guards *guards)
{
    for (size_t i = 0; guards && i < guards->count; i++) {
        pattern_free(&guards->rules[i].pattern);
        free(guards->rules[i].root);
        free(guards->rules[i].glob);
        free((char *)guards->rules[i].guard.rule);
    }
    if (guards) {
        free(guards->rules);
        free(guards->sieve.keys);
    }
    free(guards);
}

static void scope_free(struct scope *scope)
{
    free(scope->written);
    free(scope->path);
    free(scope->real);
}

void grant_entry_free(struct grant_entry *entry)
{
    for (size_t i = 0; i < entry->scope_count; i++)
        scope_free(&entry->scopes[i]);
    for (size_t i = 0; i < entry->endpoint_count; i++) {
        free(entry->endpoints[i].written);
        free(entry->endpoints[i].host);
        free(entry->endpoints[i].prefix);
        scope_free(&entry->endpoints[i].socket);
    }
    for (size_t i = 0; i < entry->command_count; i++)
        list_free(&entry->commands[i]);
    for (size_t i = 0; i < entry->database_count; i++) {
        free(entry->databases[i].name);
        scope_free(&entry->databases[i].file);
        free(entry->databases[i].url);
        url_free(&entry->databases[i].server);
    }
    if (entry->except)
        grant_entry_free(entry->except);
    void *owned[] = {entry->except,    entry->name,      entry->secret, entry->scopes,
                     entry->endpoints, entry->ports,     entry->from,   entry->smtp,
                     entry->commands,  entry->databases, entry->origin};
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]);
    list_free(&entry->methods);
    list_free(&entry->to);
    list_free(&entry->command);
    list_free(&entry->offered);
    grant_free(entry->jail);
}

void grant_free(struct grant *grant)
{
    if (!grant)
        return;
    for (size_t i = 0; i < grant->entry_count; i++)
        grant_entry_free(&grant->entries[i]);
    for (size_t i = 0; i < grant->runtime_count; i++)
        scope_free(&grant->runtime[i]);
    struct list *lists[] = {&grant->never,  &grant->ask,     &grant->env,
                            &grant->deny,   &grant->protect, &grant->users,
                            &grant->groups, &grant->files,   &grant->origins};
    for (size_t i = 0; i < COUNT(lists); i++)
        list_free(lists[i]);
    void *owned[] = {grant->agent,     grant->entries,   grant->runtime,
                     grant->home_name, grant->json,      grant->description,
                     grant->site.cwd,  grant->site.home, grant->site.state};
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]);
    guards_free(grant->guards);
    grant_free(grant->within);
    free(grant);
}
