#include "broker/launcher/grant/delegated.h"

#include "broker/launcher/grant/bounds.h"
#include "broker/launcher/grant/build.h"
#include "broker/launcher/grant/items.h"
#include "broker/policy/decide.h"
#include "broker/policy/match.h"

#define WIDER "the grant is wider than its parent's: "
#define refuse(outcome, fault, ...) (fault_set((fault), 0, __VA_ARGS__), (outcome))

static const struct grant *root_of(const struct grant *grant)
{
    return grant->parent ? root_of(grant->parent) : grant;
}

static size_t count_items(const struct grant *grant)
{
    size_t count = grant->runtime_count + grant->never.count + grant->env.count;

    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++)
        count += 1 + item_count(entry) + entry->to.count + entry->methods.count +
                 (entry->except ? item_count(entry->except) : 0) +
                 (entry->jail ? count_items(entry->jail) : 0);
    return count;
}

static bool are_short(const struct list *patterns)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (strlen(patterns->items[i]) > DELEGATED_MAX_PATTERN_LENGTH)
            return false;
    return true;
}

static Outcome check_patterns(const struct grant *grant, struct fault *fault)
{
    size_t count = 0;

    /* A jail's lists begin with its agent's. */
    for (const struct grant *each = grant; each && each->parent;
         each = each->is_jail ? each->parent->parent : each->parent)
        count += each->deny.count + each->protect.count;
    if (count > DELEGATED_MAX_PATTERNS || !are_short(&grant->deny) || !are_short(&grant->protect))
        return refuse(OUTCOME_OVER_LIMIT, fault,
                      "a chain of sub-agents has at most %d patterns, each of at most %d bytes; "
                      "the parent's hold without being repeated",
                      DELEGATED_MAX_PATTERNS, DELEGATED_MAX_PATTERN_LENGTH);
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++) {
        for (size_t i = 0; entry->except && i < entry->except->command_count; i++)
            if (command_is_line(&entry->except->commands[i]))
                return refuse(OUTCOME_INVALID, fault,
                              "a sub-agent's \"except\" takes no \"line\"; the parent's hold "
                              "without being repeated");
        if (entry->jail && check_patterns(entry->jail, fault))
            return OUTCOME_OVER_LIMIT;
    }
    return OUTCOME_NONE;
}

Outcome delegated_check_size(const struct grant *grant, struct fault *fault)
{
    size_t depth = 0;

    for (const struct grant *each = grant; each->parent; each = each->parent)
        depth++;
    if (depth > DELEGATED_MAX_DEPTH)
        return refuse(OUTCOME_OVER_LIMIT, fault, "sub-agents nest at most %d deep",
                      DELEGATED_MAX_DEPTH);
    if (count_items(grant) > DELEGATED_MAX_ITEMS)
        return refuse(OUTCOME_OVER_LIMIT, fault,
                      "a sub-agent's grant names at most %d entries, paths, hosts and the like",
                      DELEGATED_MAX_ITEMS);
    return check_patterns(grant, fault);
}

static bool names_same_place(const struct scope *own, const struct scope *theirs)
{
    return own->path && theirs->path && theirs->real &&
           (equal(own->path, theirs->path) || equal(own->path, theirs->real) ||
            equal(own->written, theirs->written));
}

static void take_place(struct scope *own, const struct scope *theirs)
{
    if (!names_same_place(own, theirs))
        return;
    free(own->path);
    free(own->real);
    own->path = xstrdup(theirs->path);
    own->real = xstrdup(theirs->real);
}

/* What an agent is not told, or cannot look at, is taken from the run's entry for the same thing.
 */
static void complete_entry(struct grant_entry *own, const struct grant_entry *run)
{
    for (size_t i = 0; i < own->endpoint_count; i++)
        for (size_t k = 0; k < run->endpoint_count; k++)
            take_place(&own->endpoints[i].socket, &run->endpoints[k].socket);
    for (size_t i = 0; i < own->database_count; i++)
        for (size_t k = 0; k < run->database_count; k++)
            if (equal(own->databases[i].name, run->databases[k].name))
                take_place(&own->databases[i].file, &run->databases[k].file);
    entry_take_sender(own, run);
    if (own->command.count == 1 && equal(own->command.items[0], DELEGATED_COMMAND)) {
        list_free(&own->command);
        for (size_t i = 0; i < run->command.count; i++)
            list_add(&own->command, run->command.items[i]);
    }
}

static void complete_entries(struct grant *grant, const struct grant *run)
{
    for (struct grant_entry *own = grant->entries; own < grant->entries + grant->entry_count;
         own++) {
        for (size_t i = 0; i < run->entry_count; i++)
            if (equal(own->name, run->entries[i].name))
                complete_entry(own, &run->entries[i]);
        if (own->jail)
            complete_entries(own->jail, run);
    }
}

/* Whether some entry of the grant holds all of the item, and is as strict as `theirs`. */
static bool is_held_as_strictly(const struct grant *grant, struct item item,
                                const struct grant_entry *theirs)
{
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++)
        for (size_t i = 0; entries_comparable(entry, item.entry) &&
                           entry_as_strict(entry, theirs) && i < item_count(entry);
             i++)
            if (item_relate((struct item){entry, i}, item) == CONTAINS)
                return true;
    return false;
}

/* A stricter part within the item, such as a private folder in a scope, need not be repeated. */
static const char *item_problem(const struct grant *inner, struct item item,
                                const struct grant *outer)
{
    const struct grant_entry *own = item.entry;
    bool granted = false, has_secret = !own->secret;

    for (const struct grant_entry *wide = outer->entries;
         wide < outer->entries + outer->entry_count; wide++) {
        bool contains = false;
        for (size_t i = 0; !contains && entries_comparable(wide, own) && i < item_count(wide); i++)
            contains = item_relate((struct item){wide, i}, item) == CONTAINS &&
                       (!own->databases ||
                        equal(own->databases[item.index].name, wide->databases[i].name));
        if (!contains)
            continue;
        if (!entry_as_strict(own, wide) && !is_held_as_strictly(inner, item, wide))
            return wide->is_private > own->is_private ? "is \"private\" there; say the same"
                   : wide->trusted < own->trusted
                       ? "is not \"trusted\" there"
                       : "has \"requiresHumanApproval\" there; say the same";
        granted |= !tool_listed(&outer->never, wide->name) || tool_listed(&inner->never, own->name);
        has_secret |= own->secret && wide->secret && equal(own->secret, wide->secret);
    }
    return !granted ? "is not granted there" : !has_secret ? "has no such secret there" : NULL;
}

static Outcome check_items(const struct grant *inner, const struct grant *outer,
                           struct fault *fault)
{
    for (const struct grant_entry *entry = inner->entries;
         entry < inner->entries + inner->entry_count; entry++)
        for (size_t i = 0; i < item_count(entry); i++) {
            struct item item = {entry, i};
            const char *problem =
                entry->scopes && entry->scopes[i].absent ? NULL : item_problem(inner, item, outer);
            bool is_whole = equal(item_text(item), entry->name);
            if (problem)
                return refuse(OUTCOME_OUT_OF_SCOPE, fault, WIDER "%s%s%.150s%s %s", entry->name,
                              is_whole ? "" : " \"", is_whole ? "" : item_text(item),
                              is_whole ? "" : "\"", problem);
        }
    return OUTCOME_NONE;
}

static Outcome check_guarded(const struct grant *parent, const char *key, const struct scope *scope,
                             bool writes, struct fault *fault)
{
    struct guard guard =
        scope->absent ? (struct guard){0} : guard_path(parent, scope_root(scope), scope->is_folder);

    if (guard.kind == GUARD_DENY || (guard.kind && writes && !parent->stages_protected))
        return refuse(OUTCOME_FORBIDDEN, fault, WIDER "%s \"%.150s\" is under its rule: %s", key,
                      scope->written, guard.rule);
    return OUTCOME_NONE;
}

static Outcome check_scopes(const struct grant *grant, const struct grant *parent,
                            struct fault *fault)
{
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++)
        for (size_t i = 0; i < entry->scope_count; i++)
            if (check_guarded(parent, entry->name, &entry->scopes[i], entry->tool == TOOL_FS_WRITE,
                              fault))
                return OUTCOME_FORBIDDEN;
    for (const struct scope *scope = grant->runtime; scope < grant->runtime + grant->runtime_count;
         scope++) {
        if (!scope->absent && decide_mount(parent, scope_root(scope)) == MOUNTED_NOT)
            return refuse(OUTCOME_OUT_OF_SCOPE, fault,
                          WIDER "runtime \"%.150s\" is not mounted there", scope->written);
        if (check_guarded(parent, "runtime", scope, false, fault))
            return OUTCOME_FORBIDDEN;
    }
    return OUTCOME_NONE;
}

static Outcome check_limits(const struct limits *own, const struct grant *parent,
                            struct fault *fault)
{
    for (const struct grant *above = parent; above; above = above->parent) {
        const struct limits *theirs = &above->limits;
        const char *key = theirs->memory_mib && own->memory_mib > theirs->memory_mib ? "memoryMiB"
                          : theirs->processes && own->processes > theirs->processes  ? "processes"
                          : theirs->seconds && own->seconds > theirs->seconds        ? "seconds"
                          : theirs->records && own->records > theirs->records        ? "records"
                                                                                     : NULL;
        if (key)
            return refuse(OUTCOME_OUT_OF_SCOPE, fault, WIDER "limits.%s is higher", key);
    }
    const struct limits *run = &root_of(parent)->limits;
    const char *key = own->memory_mib && own->memory_mib != run->memory_mib      ? "memoryMiB"
                      : own->cpu_percent && own->cpu_percent != run->cpu_percent ? "cpuPercent"
                      : own->scratch_mib && own->scratch_mib != run->scratch_mib ? "scratchMiB"
                                                                                 : NULL;
    return key ? refuse(OUTCOME_INVALID, fault, "sub-agents share the run's limits.%s; remove it",
                        key)
               : OUTCOME_NONE;
}

/* A server is the run's, so its rights cannot be changed for one caller. */
static Outcome check_jail(const struct grant_entry *entry, const struct grant *parent,
                          struct fault *fault)
{
    bool is_server = entry->tool == TOOL_MCP;
    const struct grant *above = is_server ? root_of(parent) : parent;

    if (is_server && !entry->jail->entry_count)
        return OUTCOME_NONE;
    for (const struct grant_entry *wide = above->entries;
         wide < above->entries + above->entry_count; wide++)
        if (equal(wide->name, entry->name) && !check_items(entry->jail, wide->jail, fault) &&
            !(is_server && check_items(wide->jail, entry->jail, fault)))
            return OUTCOME_NONE;
    return refuse(OUTCOME_OUT_OF_SCOPE, fault,
                  is_server ? "%s is the run's server, with the run's \"grant\"; leave that out"
                            : WIDER
                      "the jail of %s has more than its jail there; narrow its \"grant\"",
                  entry->name);
}

static Outcome check_settings(const struct grant *grant, struct fault *fault)
{
    const struct grant *run = root_of(grant);
    const char *key =
        grant->ask.count                                                    ? "ask"
        : grant->within                                                     ? "within"
        : grant->witness != WITNESS_PATHS && grant->witness != run->witness ? "witness"
        : grant->keep & ~run->keep                                          ? "keep"
        : grant->undo_mib != UINT32_MAX && grant->undo_mib != run->undo_mib ? "undoMiB"
        : grant->stage && !run->stage                                       ? "stage"
                                                                            : NULL;

    for (size_t i = 0; i < grant->entry_count; i++)
        key = grant->entries[i].tool == TOOL_NET_LISTEN ? "net.listen" : key;
    return key ? refuse(
                     OUTCOME_OUT_OF_SCOPE, fault,
                     "\"%s\" is for the run's own grant to say, and not a sub-agent's; remove it",
                     key)
               : OUTCOME_NONE;
}

static Outcome check(const struct grant *grant, const struct grant *parent, struct fault *fault)
{
    Outcome refusal;

    if (grant->home_name && !(parent->home_name && equal(grant->home_name, parent->home_name)))
        return refuse(OUTCOME_OUT_OF_SCOPE, fault, WIDER "the home \"%s\" is not its home",
                      grant->home_name);
    if ((refusal = check_settings(grant, fault)) || (refusal = check_items(grant, parent, fault)) ||
        (refusal = check_scopes(grant, parent, fault)) ||
        (refusal = check_limits(&grant->limits, parent, fault)))
        return refusal;
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++)
        if (entry->jail &&
            ((refusal = check_jail(entry, parent, fault)) ||
             (entry->tool == TOOL_TERMINAL_RUN && (refusal = check(entry->jail, parent, fault)))))
            return refusal;
    return OUTCOME_NONE;
}

static bool is_taken(const char *name, const struct grant *above)
{
    return above ? equal(name, above->agent) || is_taken(name, above->parent)
                 : equal(name, DELEGATED_UNNAMED);
}

/* So that nothing it does passes for an ancestor's doing. */
static char *own_name(const char *wanted, const struct grant *parent, uint32_t ordinal)
{
    AUTO_FREE char *longer = is_taken(wanted, parent) ? xformat("%s-%u", wanted, ordinal) : NULL;
    return longer ? own_name(longer, parent, ordinal) : xstrdup(wanted);
}

static void inherit(struct grant *grant, uint32_t ordinal)
{
    const struct grant *parent = grant->parent;
    AUTO_FREE char *wanted = grant->agent;

    grant->agent = own_name(wanted, grant->is_jail ? parent->parent : parent, ordinal);
    for (size_t i = 0; i < parent->never.count; i++)
        if (!list_has(&grant->never, parent->never.items[i]))
            list_add(&grant->never, parent->never.items[i]);
    for (size_t i = 0; i < parent->runtime_count; i++)
        scope_copy(APPEND(grant->runtime, grant->runtime_count), &parent->runtime[i]);
    if (!grant->limits.processes)
        grant->limits.processes = parent->limits.processes;
    if (grant->is_jail) /* the sub-agent's counts from its start */
        grant->limits.records = 0;
    grant->fds_only |= parent->fds_only;
    grant->witness = parent->witness;
    grant->keep = parent->keep;
    grant->stage = parent->stage;
    /* `apply` holds back only what the run's own grant protects. */
    grant->stages_protected = parent->stages_protected && !grant->protect.count;
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail)
            inherit(grant->entries[i].jail, ordinal);
}

Outcome delegated_admit(struct grant *grant, uint32_t ordinal, struct fault *fault)
{
    complete_entries(grant, root_of(grant));
    Outcome refusal = check(grant, grant->parent, fault);

    if (refusal)
        return refusal;
    grant_rank_jails(grant);
    inherit(grant, ordinal);
    return OUTCOME_NONE;
}
