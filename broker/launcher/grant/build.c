/* Makes grants, entries and scopes. Pure. */
#include "broker/launcher/grant/build.h"

#include "proto/path.h"

void scope_init(struct scope *scope, const char *written, const struct grant_site *site)
{
    *scope = (struct scope){
        .written = xstrdup(written),
        .path = path_clean(path_absolute(written, site->cwd, site->home)),
    };
}

void scope_copy(struct scope *copy, const struct scope *scope)
{
    *copy = *scope;
    copy->written = xstrdup(scope->written);
    copy->path = xstrdup(scope->path);
    copy->real = scope->real ? xstrdup(scope->real) : NULL;
}

struct grant *grant_new(const struct grant_site *site)
{
    struct grant *grant = xcalloc(1, sizeof(*grant));

    grant->undo_mib = UINT32_MAX;
    grant->site.cwd = path_clean(path_absolute(site->cwd, "/", NULL));
    grant->site.home = path_clean(path_absolute(site->home, "/", NULL));
    if (site->state && *site->state)
        grant->site.state = path_clean(path_absolute(site->state, "/", NULL));
    return grant;
}

struct grant_entry *grant_add_entry(struct grant *grant, const char *name)
{
    struct grant_entry *entry = APPEND(grant->entries, grant->entry_count);

    entry->tool = tool_from_name(name);
    entry->name = xstrdup(name);
    entry->index = grant->entry_count - 1;
    return entry;
}

void grant_add_folder(struct grant *grant, const char *real, bool writable)
{
    static const enum tool_id tools[] = {TOOL_FS_READ, TOOL_FS_WRITE};

    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail_is_default)
            grant_add_folder(grant->entries[i].jail, real, writable);
    for (size_t i = 0; i < (writable ? COUNT(tools) : 1); i++) {
        struct grant_entry *entry = grant_add_entry(grant, tool_name(tools[i]));
        struct scope *scope = APPEND(entry->scopes, entry->scope_count);
        scope_init(scope, real, &grant->site);
        scope->real = xstrdup(real);
        scope->is_folder = true;
    }
}
