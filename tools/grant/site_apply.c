/* Holds a loaded grant's settings to the site policy. What the grant says against it is refused,
 * and what the grant leaves out is taken from it. Pure. */
#include "broker/launcher/grant/bounds.h"
#include "broker/policy/request.h"
#include "proto/places.h"
#include "tools/grant/merge.h"
#include "tools/grant/reader.h"
#include "tools/grant/site.h"

static int refuse(const char *origin, const char *what, const char *key, const char *fix,
                  struct fault *fault)
{
    return fail(fault, "%s: %s goes beyond the site policy.\n" SITE_POLICY ": %s: %s", origin, what,
                key, fix);
}

/* The last file or flag that said it. */
static const char *origin_of(const struct grant *grant, const char *setting)
{
    for (size_t i = grant->origins.count; i; i -= 2)
        if (equal(grant->origins.items[i - 2], setting))
            return grant->origins.items[i - 1];
    return "the grant";
}

/* `key` is the setting's name in `ours`, and `place` its whole path. */
static int settle(const struct grant *grant, json_t *ours, const char *key, json_t *bound,
                  const char *place, struct fault *fault)
{
    const json_t *own = json_object_get(ours, key);

    if (!bound || (own && setting_strictness(own) >= setting_strictness(bound)))
        return 0;
    if (!own) {
        document_set(ours, key, json_incref(bound));
        return 0;
    }
    AUTO_FREE char *said = json_dumps(own, JSON_ENCODE_ANY);
    AUTO_FREE char *most = json_dumps(bound, JSON_ENCODE_ANY);
    AUTO_FREE char *what = xformat("%s: %s", place, said);
    AUTO_FREE char *fix = xformat("it says %s; write that, or leave the setting out", most);
    return refuse(origin_of(grant, place), what, place, fix, fault);
}

static int witness_rank(enum witness_mode mode)
{
    return mode == WITNESS_ALL ? 3 : mode == WITNESS_PATHS ? 2 : mode != WITNESS_OFF;
}

static int settle_all(const struct site_policy *policy, const struct grant *grant, json_t *whole,
                      struct fault *fault)
{
    static const char *const keys[] = {"witness", "stage", "undoMiB"};
    bool witness_suffices =
        witness_rank(grant->witness) >= witness_rank(policy->bounds.rules->witness);
    const char *key;
    json_t *bound;

    for (size_t i = witness_suffices ? 1 : 0; i < COUNT(keys); i++)
        if (settle(grant, whole, keys[i], json_object_get(policy->document, keys[i]), keys[i],
                   fault) < 0)
            return -1;
    json_object_foreach (json_object_get(policy->document, "limits"), key, bound) {
        AUTO_FREE char *place = xformat("limits.%s", key);
        if (!json_object_get(whole, "limits"))
            document_set(whole, "limits", document_made(json_object()));
        if (settle(grant, json_object_get(whole, "limits"), key, bound, place, fault) < 0)
            return -1;
    }
    return 0;
}

static int check_listed(const struct site_policy *policy, const struct grant *top, const char *key,
                        const struct list *own, const struct list *listed, struct fault *fault)
{
    for (size_t i = 0; json_object_get(policy->document, key) && i < own->count; i++) {
        AUTO_FREE char *what = xformat("%s \"%s\"", key, own->items[i]);
        if (!list_has(listed, own->items[i]))
            return refuse(origin_of(top, what), what, key,
                          "it is not listed; take it out, or ask an administrator to list it",
                          fault);
    }
    return 0;
}

static int check_tools(const struct site_policy *policy, const struct grant *top,
                       const struct grant *grant, struct fault *fault)
{
    const struct grant *rules = policy->bounds.rules;

    if (check_listed(policy, top, "env", &grant->env, &rules->env, fault) < 0 ||
        check_listed(policy, top, "ask", &grant->ask, &rules->ask, fault) < 0)
        return -1;
    for (size_t i = 0; i < grant->ask.count; i++) {
        const char *tool = grant->ask.items[i];
        AUTO_FREE char *what = xformat("ask \"%s\"", tool);
        /* These are allowed once and add nothing to the run, so the launcher never hears of them.
         */
        if (tool_table[tool_from_name(tool)].traits & TRAIT_NEEDS_ENTRY &&
            list_has(&policy->bounds.bounded, tool))
            return refuse(origin_of(top, what), what, "tools",
                          "a person could agree to more than is listed; take it out of \"ask\"",
                          fault);
    }
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++) {
        if (tool_listed(&rules->never, entry->name) && !tool_listed(&grant->never, entry->name))
            return refuse(entry->origin ? entry->origin : "the grant", entry->name, "never",
                          "no run has this tool; take it out, or put it under \"never\" too",
                          fault);
        if (entry->jail && check_tools(policy, top, entry->jail, fault) < 0)
            return -1;
    }
    return 0;
}

static int settle_keep(const struct site_policy *policy, const struct grant *grant, json_t *whole,
                       struct fault *fault)
{
    json_t *bound = json_object_get(policy->document, "keep");
    unsigned kept = policy->bounds.rules->keep;

    if (!bound || grant->keep == kept)
        return 0;
    if (grant->keep & ~kept || grant->keeps_less)
        return refuse(origin_of(grant, "keep"), "\"keep\"", "keep",
                      "every run keeps just this; leave the setting out, or say the same after "
                      "\"none\"",
                      fault);
    document_set(whole, "keep", json_incref(bound));
    return 0;
}

/* Patterns come last, where no exception of the grant's can lift them. */
static void impose(const struct site_policy *policy, struct grant *grant)
{
    const struct grant *rules = policy->bounds.rules;

    for (size_t i = 0; i < rules->deny.count; i++)
        list_add(&grant->deny, rules->deny.items[i]);
    for (size_t i = 0; i < rules->protect.count; i++)
        list_add(&grant->protect, rules->protect.items[i]);
    add_missing(&grant->never, &rules->never);
    limits_lower(&grant->limits, &rules->limits);
    if (json_object_get(policy->document, "witness") &&
        witness_rank(grant->witness) < witness_rank(rules->witness))
        grant->witness = rules->witness;
    if (json_object_get(policy->document, "keep"))
        grant->keep = rules->keep;
    if (rules->undo_mib < grant->undo_mib)
        grant->undo_mib = rules->undo_mib;
    grant->stage |= rules->stage;
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail)
            impose(policy, grant->entries[i].jail);
    if (grant->within)
        impose(policy, grant->within);
}

static void append_all(json_t *whole, const char *key, const struct list *texts)
{
    for (size_t i = 0; i < texts->count; i++)
        document_append(whole, key, document_string(texts->items[i]));
}

int site_policy_apply(const struct site_policy *policy, struct grant *grant, struct fault *fault)
{
    const struct grant *rules = policy->bounds.rules;

    if (!policy->document)
        return 0;
    AUTO_DOCUMENT json_t *whole =
        document_load(grant->json, strlen(grant->json), "the grant", fault);
    if (!whole || check_tools(policy, grant, grant, fault) < 0 ||
        settle_all(policy, grant, whole, fault) < 0 || settle_keep(policy, grant, whole, fault) < 0)
        return -1;
    append_all(whole, "never", &rules->never);
    append_all(whole, "deny", &rules->deny);
    append_all(whole, "protect", &rules->protect);
    free(grant->json);
    grant->json = document_dump(whole, false);
    impose(policy, grant);
    grant_build_guards(grant);
    if (grant_settle_stage(grant, fault) < 0)
        return fail(fault, SITE_POLICY ": stage: %s", fault->text);
    return 0;
}
