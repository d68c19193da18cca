#include "broker/observe/refused_run.h"

#include "broker/shared/leak.h"
#include "proto/recorder.pb-c.h"

enum {
    MAX_TEXT = 4 * 1024
};

/* The loader and the launcher give only words. However those are taken, they are recorded. */
static bool widens(const char *why)
{
    return strstr(why, "only be narrowed") || strstr(why, "may only narrow") ||
           strstr(why, "can be extended here") || strstr(why, "do not go with --system");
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

/* With a recorder of its own: that of a run is started late, and writes only for a live one. */
static void commit_alone(const Portero__Terms *terms, const Portero__Record *record)
{
    Portero__OpenStore open = PORTERO__OPEN_STORE__INIT;
    Portero__Commit commit = PORTERO__COMMIT__INIT;
    AUTO_FREE uint8_t *packed = xcalloc(portero__record__get_packed_size(record), 1);
    struct fault fault;

    open.state = terms->state;
    open.socket = "";
    open.terms = (Portero__Terms *)terms;
    commit.records = &(ProtobufCBinaryData){portero__record__pack(record, packed), packed};
    commit.n_records = 1;
    commit.last = true;
    AUTO_CLOSE int recorder = role_start("recorder", &open.base, -1, &(pid_t){0}, &fault);
    AUTO_MESSAGE Portero__Committed *answer =
        recorder < 0 || wire_send(recorder, &commit.base, NULL, 0) < 0
            ? NULL
            : wire_receive(recorder, &portero__committed__descriptor, MAX_TEXT, NULL);
    if (!answer || *answer->error)
        complain("a refused run of uid %u is not on record: %s", terms->uid,
                 answer ? answer->error : "portero-recorder does not answer");
}

void refused_run_record(const struct run *run, const Portero__Terms *terms, const char *why)
{
    const Portero__Launch *launch = run->launch;
    Portero__Record record = PORTERO__RECORD__INIT;
    AUTO_LIST struct list copies = {0};

    record.kind = PORTERO__RECORD__KIND__ATTEMPT;
    record.time_ns = clock_wall_ns();
    record.tool = wire_bytes(widens(why) ? "profile.widen" : "profile.use");
    record.outcome = widens(why)     ? OUTCOME_OUT_OF_SCOPE
                     : launch->grant ? OUTCOME_INVALID
                                     : OUTCOME_NOT_GRANTED;
    record.profile = masked(launch->profile, &copies);
    record.arg = wire_bytes(record.profile);
    record.target =
        wire_bytes(masked(launch->n_read ? *launch->read : launch->grant_path, &copies));
    record.rule = masked(why, &copies);
    record.via = PORTERO__RECORD__VIA__BROKER;
    record.strength = PORTERO__RECORD__STRENGTH__ENFORCED;
    record.requester = run->requester;
    record.uid = terms->uid;
    commit_alone(terms, &record);
}
