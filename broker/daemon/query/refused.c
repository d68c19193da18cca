/* What the system broker turned down before there was a run to record it: a profile that is not the
 * caller's, an attempt to widen one, or a launch that failed. Each is an attempt of no run, and
 * counts against the caller's share of the store. */
#include "broker/daemon/query/server.h"
#include "broker/shared/leak.h"

enum {
    MAX_TEXT = 4 * 1024
};

/* The loader and the launcher give only words. However those are taken, they are recorded. */
Outcome refused_outcome(const char *why)
{
    if (strstr(why, "only be narrowed") || strstr(why, "may only narrow") ||
        strstr(why, "can be extended here") || strstr(why, "do not go with --system"))
        return OUTCOME_OUT_OF_SCOPE;
    return strstr(why, "may not use the profile") ? OUTCOME_NOT_GRANTED : OUTCOME_INVALID;
}

/* The caller chose it, or part of it. `copies` owns the result. */
static char *masked(const char *text, struct list *copies)
{
    struct leak_rules *rules = leak_rules_new(-1);
    char *copy = xstrndup(text, MAX_TEXT);

    leak_mask(rules, copy, strlen(copy), true);
    leak_rules_free(rules);
    list_take(copies, copy);
    return copy;
}

void refused_record(struct server *server, Outcome outcome, const char *profile, const char *target,
                    const char *why)
{
    AUTO_FREE char *uid = xformat("%u", server->terms->uid);
    AUTO_LIST struct list copies = {0};
    Record record = PORTERO__RECORD__INIT;
    struct fault fault;

    record.kind = KIND(ATTEMPT);
    record.time_ns = clock_wall_ns();
    record.tool = wire_bytes(outcome == OUTCOME_OUT_OF_SCOPE ? "profile.widen" : "profile.use");
    record.profile = masked(profile, &copies);
    record.arg = wire_bytes(record.profile);
    record.target = wire_bytes(masked(target, &copies));
    record.outcome = outcome;
    record.rule = masked(why, &copies);
    record.via = VIA(BROKER);
    record.strength = PORTERO__RECORD__STRENGTH__ENFORCED;
    record.requester = *server->terms->name ? server->terms->name : uid;
    record.uid = server->terms->uid;
    if (server_append(server, &record, &fault) < 0)
        complain("refused uid %s, which is not on record: %s", uid, fault.text);
}
