/* Trusts the site policy, and not the grant. When in doubt it says that the grant is wider. */
#include "broker/launcher/grant/site_bounds.h"

#include "broker/compile/patterns.h"
#include "broker/launcher/grant/bounds.h"
#include "broker/launcher/grant/resolve.h"
#include "broker/policy/decide.h"
#include "proto/path.h"
#include "proto/places.h"

/* Only patterns follow links. A link of the user's would move one of the policy's scopes. */
void site_bounds_resolve(struct site_bounds *site)
{
    grant_build_guards(site->rules);
    struct guards *guards = site->rules->guards;

    for (size_t i = 0; i < guards->based; i++) {
        struct guard_rule *rule = &guards->rules[i];
        if (rule->pattern.base.path && !rule->guard.built_in)
            rule->pattern.base.real = path_resolve(rule->pattern.base.path);
    }
    guards_index(guards);
}

static int refuse(struct item item, const char *place, const char *problem, struct fault *fault)
{
    const struct grant_entry *entry = item.entry;
    const struct scope *scope = entry->scopes ? &entry->scopes[item.index] : NULL;
    AUTO_FREE char *real = scope && !equal(scope->written, scope_root(scope))
                               ? xformat(" (%.300s)", scope_root(scope))
                               : xstrdup("");

    return fail(fault, "%s%s%s \"%.300s\"%s goes beyond the site policy.\n%s: %s",
                entry->origin ? entry->origin : "", entry->origin ? ": " : "", entry->name,
                item_text(item), real, place, problem);
}

static int refuse_outside(const struct site_bounds *site, struct item item, struct fault *fault)
{
    AUTO_LIST struct list places = {0};

    for (size_t i = 0; i < site->rules->entry_count; i++) {
        const struct grant_entry *wide = &site->rules->entries[i];
        const char *place = wide->origin + strlen(SITE_POLICY ": ");
        if (entries_comparable(wide, item.entry) && !list_has(&places, place))
            list_add(&places, place);
    }
    AUTO_FREE char *all = words_join(&places, ", ");
    AUTO_FREE char *place = xformat(SITE_POLICY ": %.200s", places.count ? all : "tools");
    return refuse(item, place,
                  "nothing here covers it; take it out or narrow it, or ask an administrator to "
                  "list it",
                  fault);
}

static bool is_bounded(const struct site_bounds *site, struct item item)
{
    const struct grant_entry *entry = item.entry;
    bool reaches_host = entry->smtp || (entry->databases && entry->databases[item.index].url);

    return tool_listed(&site->bounded, entry->name) ||
           (reaches_host && list_has(&site->bounded, "net.connect"));
}

/* The entry without what the policy leaves to the grant. */
static struct grant_entry as_compared(const struct site_bounds *site,
                                      const struct grant_entry *entry)
{
    struct grant_entry bare = *entry;
    bool fixes_from = false, fixes_smtp = list_has(&site->bounded, "net.connect");

    for (size_t i = 0; i < site->rules->entry_count; i++) {
        fixes_from |= site->rules->entries[i].from != NULL;
        fixes_smtp |= site->rules->entries[i].smtp != NULL;
    }
    bare.secret = NULL;
    bare.jail = NULL;
    bare.from = fixes_from ? entry->from : NULL;
    bare.smtp = fixes_smtp ? entry->smtp : NULL;
    return bare;
}

static int check_item(const struct site_bounds *site, const struct grant *grant, struct item item,
                      struct fault *fault)
{
    struct grant_entry bare = as_compared(site, item.entry);
    const struct grant_entry *by = NULL;
    const char *problem =
        is_bounded(site, item)
            ? item_exceeds(grant, (struct item){&bare, item.index}, site->rules, true, &by)
            : NULL;

    if (!problem)
        return 0;
    if (!by)
        return refuse_outside(site, item, fault);
    return refuse(item, by->origin,
                  by->except && entry_as_strict(item.entry, by)
                      ? "this has an \"except\"; repeat it in the grant's entry, or narrow that"
                      : "this is private, needs approval or is not trusted; say the same in the "
                        "grant's entry",
                  fault);
}

/* A scope that merely holds a guarded path gets a mask there, as does one that is optional. */
static int check_guards(const struct site_bounds *site, struct item item, struct fault *fault)
{
    const struct scope *scope = &item.entry->scopes[item.index];
    struct guard guard = guard_path(site->rules, scope_root(scope), scope->is_folder);

    if (!guard.kind || guard.built_in || scope->optional ||
        (guard.kind == GUARD_PROTECT && item.entry->tool != TOOL_FS_WRITE))
        return 0;
    AUTO_FREE char *place = xformat(SITE_POLICY ": %s", guard.rule);
    return refuse(item, place, "no grant lifts this; take the path out", fault);
}

/* A path that is named by something other than a file tool. */
static int check_path(const struct site_bounds *site, const struct grant *grant,
                      const struct grant_entry *like, enum tool_id tool, struct scope *scope,
                      struct fault *fault)
{
    struct grant_entry entry = {.tool = tool,
                                .name = (char *)tool_name(tool),
                                .origin = like->origin,
                                .needs_approval = like->needs_approval,
                                .is_private = like->is_private,
                                .scopes = scope,
                                .scope_count = 1};
    struct item item = {&entry, 0};

    if (!scope_root(scope))
        return 0;
    if (check_guards(site, item, fault) < 0)
        return -1;
    return tool_listed(&site->bounded, like->name) ? 0 : check_item(site, grant, item, fault);
}

/* No mask stands between a granted socket and the broker, so a hidden one is always refused. */
static int check_socket(const struct site_bounds *site, const struct grant_entry *like,
                        struct scope socket, struct fault *fault)
{
    struct grant_entry entry = {
        .name = like->name, .origin = like->origin, .scopes = &socket, .scope_count = 1};

    socket.optional = false;
    return scope_root(&socket) ? check_guards(site, (struct item){&entry, 0}, fault) : 0;
}

static int check_entry(const struct site_bounds *site, const struct grant *grant,
                       const struct grant_entry *entry, struct fault *fault)
{
    enum tool_id as_file = entry->tool == TOOL_DB_WRITE ? TOOL_FS_WRITE : TOOL_FS_READ;

    /* A server is started to list its tools, even if it may offer none. */
    if (entry->tool == TOOL_MCP && !entry->offered.count &&
        is_bounded(site, (struct item){entry, 0}))
        return refuse_outside(site, (struct item){entry, 0}, fault);
    for (size_t i = 0; i < item_count(entry); i++) {
        struct item item = {entry, i};
        struct database *database = entry->databases ? &entry->databases[i] : NULL;
        if (entry->scopes && !scope_root(&entry->scopes[i]))
            continue;
        if ((entry->scopes && check_guards(site, item, fault) < 0) ||
            (entry->endpoints &&
             check_socket(site, entry, entry->endpoints[i].socket, fault) < 0) ||
            (database && check_path(site, grant, entry, as_file, &database->file, fault) < 0) ||
            check_item(site, grant, item, fault) < 0)
            return -1;
    }
    return 0;
}

int site_check_grant(const struct site_bounds *site, const struct grant *grant, struct fault *fault)
{
    static const struct grant_entry runtime = {.name = "runtime", .origin = "the grant's runtime"};

    if (!site->rules)
        return 0;
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++)
        if ((!tool_listed(&grant->never, entry->name) &&
             check_entry(site, grant, entry, fault) < 0) ||
            (entry->jail && site_check_grant(site, entry->jail, fault) < 0))
            return -1;
    for (size_t i = 0; i < grant->runtime_count; i++)
        if (check_path(site, grant, &runtime, TOOL_FS_READ, &grant->runtime[i], fault) < 0)
            return -1;
    return 0;
}

bool site_shows_program(const struct site_bounds *site, const char *path)
{
    static const char *const for_programs[] = {"/etc", "/sys", "/opt", "/nix"};

    for (size_t i = 0; i < COUNT(for_programs); i++)
        if (path_below(path, for_programs[i]))
            return true;
    return !list_has(&site->bounded, "fs.read") || place_is_system(path) ||
           decide_mount(site->rules, path) != MOUNTED_NOT;
}

bool site_allows_user_rules(const struct site_bounds *site)
{
    return !site->rules || !(site->rules->deny.count || list_has(&site->bounded, "fs.read") ||
                             list_has(&site->bounded, "env"));
}

int site_check_addition(const struct site_bounds *site, const struct grant_entry *addition,
                        struct fault *fault)
{
    return site->rules ? check_entry(site, &(struct grant){0}, addition, fault) : 0;
}
