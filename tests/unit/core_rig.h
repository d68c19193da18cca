/* The broker's core with nothing around it. The test plays the recorder, the caller and every part.
 * It is included by one file of a test program, since it defines what broker/main/tables.c would.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <cmocka.h>
#undef fail

#include "broker/core/private.h"
#include "broker/mediate/call.h"
#include "proto/recorder.pb-c.h"
#include "tests/unit/grants.h"

static struct {
    int recorder, caller; /* the far ends */
    Portero__Commit *commit;
    Portero__Record *records[8]; /* the first of that commit */
    uint64_t next_seq;
    size_t sources;
    struct capsule agent;
    struct capsule_private agent_private;
} rig;

static void rig_mask(void *bytes, size_t length, bool formats UNUSED)
{
    for (char *at; (at = memmem(bytes, length, "hunter2", 7));)
        memset(at, '*', 7);
}

static void rig_add_source(const struct attempt *attempt UNUSED, const char *name UNUSED,
                           const char *media_type UNUSED, const void *bytes UNUSED,
                           size_t length UNUSED)
{
    rig.sources++;
}

static void rig_attribute(const struct attempt *attempt UNUSED, triggers_found *found,
                          void *context)
{
    found(context, NULL, 0, NULL);
}

static void rig_note(const struct attempt *attempt UNUSED, bool is_repeat UNUSED)
{
}

static bool rig_count(const Portero__Record *attempt UNUSED, bool is_like_last UNUSED,
                      struct repeat_key *key UNUSED, uint64_t *seq UNUSED)
{
    return false;
}

static void rig_recorded(const struct repeat_key *key UNUSED, uint64_t seq UNUSED)
{
}

static void rig_refusal(const struct attempt *attempt UNUSED)
{
}

const struct handler *const handlers[TOOL_COUNT];
const struct part *const parts[] = {NULL};
static void rig_catch_up(void)
{
}

const struct services services = {.mask = rig_mask,
                                  .catch_up = rig_catch_up,
                                  .add_source = rig_add_source,
                                  .note_attempt = rig_note,
                                  .attribute = rig_attribute,
                                  .count_repeat = rig_count,
                                  .repeat_recorded = rig_recorded,
                                  .note_refusal = rig_refusal};

static void rig_ignore(void *owner UNUSED, const char *problem UNUSED)
{
}

static inline void rig_turn(void)
{
    for (int i = 0; i < 8; i++)
        event_base_loop(core.run.base, EVLOOP_NONBLOCK);
}

/* A broker opens its journal once, so the timer that comes with it is never freed. */
static inline void open_journal(int recorder)
{
#ifdef __SANITIZE_ADDRESS__
    __lsan_disable();
    journal_open(recorder);
    __lsan_enable();
#else
    journal_open(recorder);
#endif
}

/* Starts a run anew. What the last one made stays reachable, and is left alone. */
static inline void rig_start(const char *grant)
{
    static const struct channel_type quiet = {.incoming = &portero__from_caller__descriptor,
                                              .on_close = rig_ignore};
    static Portero__Launch launch = PORTERO__LAUNCH__INIT;
    static struct core *earlier;
    static size_t earlier_count;
    int recorder[2], caller[2];

    if (core.run.base) {
        journal_close();
        close(rig.recorder);
        close(rig.caller);
        *APPEND(earlier, earlier_count) = core;
    }
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, recorder), 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, caller), 0);
    core = (struct core){.run = {.id = "0123456789abcdef",
                                 .base = event_base_new(),
                                 .launch = &launch,
                                 .grant = grants_make(grant),
                                 .state = &core.state}};
    core.caller = channel_new(core.run.base, caller[0], &quiet, NULL);
    open_journal(recorder[0]);
    journal_progress = (struct progress){0};
    rig.recorder = recorder[1];
    rig.caller = caller[1];
    rig.next_seq = 1;
    rig.agent_private = (struct capsule_private){.references = 1};
    rig.agent =
        (struct capsule){.run = &core.run, .grant = core.run.grant, .private = &rig.agent_private};
}

static inline bool rig_has_commit(void)
{
    rig_turn();
    return recv(rig.recorder, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) == 1;
}

/* Waits for a commit, and returns how many records it holds. */
static inline size_t rig_take_commit(void)
{
    while (!rig_has_commit())
        usleep(1000);
    wire_free(&rig.commit);
    rig.commit = wire_receive(rig.recorder, &portero__commit__descriptor, MIB, NULL);
    assert_non_null(rig.commit);
    for (size_t i = 0; i < rig.commit->n_records && i < COUNT(rig.records); i++) {
        wire_free(&rig.records[i]);
        rig.records[i] =
            portero__record__unpack(NULL, rig.commit->records[i].len, rig.commit->records[i].data);
    }
    return rig.commit->n_records;
}

/* `code` is 0 for success, or an errno. */
static inline void rig_answer(int code)
{
    Portero__Committed answer = PORTERO__COMMITTED__INIT;

    answer.first_seq = code ? 0 : rig.next_seq;
    answer.code = code;
    answer.error = code ? "the disk is full" : "";
    rig.next_seq += code ? 0 : rig.commit->n_records;
    assert_int_equal(wire_send(rig.recorder, &answer.base, NULL, 0), 0);
    rig_turn();
}

static inline void rig_commit_all(void)
{
    while (journal_flush(), rig_has_commit()) {
        rig_take_commit();
        rig_answer(0);
    }
}
