/* A run from its launch to its last record. All that needs more than the final lockdown happens in
 * run_start(), before the agent exists. */
#include <inttypes.h>
#include <signal.h>
#include <sodium.h>

#include "broker/core/private.h"
#include "broker/shared/account.h"
#include "proto/json.h"
#include "proto/places.h"
#include "proto/text.h"

enum {
    MAX_LAUNCH = 16 * 1024 * 1024, /* without its loaded grant */
    WIND_DOWN_MS = 15 * 1000,
    LAST_ANSWER_MS = 70 * 1000, /* more than two commits may wait for the store's lock */
};

static bool awaiting, start_failed;

static void on_caller_message(void *owner UNUSED, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__FromCaller *said = message;

    if (said->body_case == PORTERO__FROM_CALLER__BODY_SIGNAL && core.agent)
        capsule_signal(core.agent, said->signal);
    if (said->body_case == PORTERO__FROM_CALLER__BODY_INPUT)
        services.add_input(said->input);
}

static void on_caller_close(void *owner UNUSED, const char *problem UNUSED)
{
    run_end(128 + SIGKILL, "`portero run` was killed");
}

static void on_agent_exit(struct capsule *capsule UNUSED, int status, const char *error)
{
    core.agent = NULL;
    run_end(status, error);
    capsules_kill(false);
}

static void on_time_limit(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    AUTO_FREE char *why =
        xformat("stopped by limits.seconds: %" PRIu64, core.run.grant->limits.seconds);

    run_end(EXIT_TIMED_OUT, why);
}

static void on_terminate(int number, short what UNUSED, void *argument UNUSED)
{
    run_end(128 + number, "the broker was told to stop");
}

static void wake(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
}

/* Runs the loop for as long as `busy` says so. Returns false if the time ran out first. */
static bool loop_while(bool (*busy)(void), int64_t milliseconds)
{
    int64_t began = clock_steady_ms();
    struct event *tick = run_watch(-1, EV_PERSIST, wake, NULL, 100);
    bool still;

    while ((still = busy()) && clock_steady_ms() - began < milliseconds)
        event_base_loop(core.run.base, EVLOOP_ONCE);
    event_free(tick);
    return !still;
}

static bool is_awaiting(void)
{
    return awaiting;
}

static bool caller_is_behind(void)
{
    return channel_backlog(core.caller);
}

static bool is_winding_down(void)
{
    bool busy =
        capsules_remain() || operator_is_busy() || launcher_progress.done < launcher_progress.given;

    approvals_expire();
    EACH_PART (part)
        busy |= (*part)->finish && (*part)->finish();
    if (core.unsettled)
        journal_flush();
    return busy || core.unsettled || !(core.start_recorded || start_failed);
}

static _Noreturn void leave(Portero__Ended *ended)
{
    operator_close();
    ended->status = core.status;
    ended->error = core.error ? core.error : "";
    channel_send(core.caller, &TO_CALLER(ended, ENDED, ended)->base, NULL, 0);
    journal_close();
    /* A caller of the daemon who never reads must not keep it from stopping. */
    loop_while(caller_is_behind, core.run.system ? WIND_DOWN_MS : INT64_MAX);
    _exit(0);
}

static void on_start_recorded(void *context UNUSED, uint64_t seq UNUSED, const struct fault *fault)
{
    AUTO_BUF struct buf line = BUF(KIB);

    if (fault) {
        run_end(EXIT_PORTERO, fault->text);
        start_failed = true;
        return;
    }
    json_begin_object(&line, NULL);
    json_add_text(&line, "event", "start");
    json_add_text(&line, "run", core.run.id);
    json_end_object(&line);
    if (line.failed)
        die("out of memory");
    run_tell_caller(TO_CALLER(status_line, STATUS_LINE, (char *)buf_text(&line)));
    core.start_recorded = true;
    if (core.agent)
        capsule_release(core.agent);
}

static void record_start(void)
{
    const Portero__Launch *launch = core.run.launch;
    Portero__Record record = PORTERO__RECORD__INIT;
    Portero__Start start = PORTERO__START__INIT;
    struct blob grant = blob_of(core.run.grant->json, strlen(core.run.grant->json));
    AUTO_FREE ProtobufCBinaryData *argv = xcalloc(launch->n_argv, sizeof(*argv));

    for (size_t i = 0; i < launch->n_argv; i++)
        argv[i] = wire_bytes(launch->argv[i]);
    start.grant = wire_bytes(core.run.grant->json);
    start.grant_sha256 = (ProtobufCBinaryData){SHA256_SIZE, grant.sha256};
    start.argv = argv;
    start.n_argv = launch->n_argv;
    start.uid = core.run.caller;
    start.cwd = wire_bytes(launch->cwd);
    start.home = wire_bytes(launch->home);
    start.site_sha256 = core.run.ready->site_sha256;
    record.kind = PORTERO__RECORD__KIND__START;
    record.start = &start;
    record.requester = core.run.requester;
    record.profile = launch->profile;
    journal_add(&record, RECORD_NOW, 0, on_start_recorded, NULL);
}

static void on_end_recorded(void *context UNUSED, uint64_t seq UNUSED, const struct fault *fault)
{
    AUTO_FREE char *error =
        fault ? xformat("the end of the run could not be recorded: %s", fault->text) : NULL;

    awaiting = false;
    if (error)
        run_fail(error);
}

static void record_end(void)
{
    Portero__Record record = PORTERO__RECORD__INIT;
    Portero__Result result = PORTERO__RESULT__INIT;
    AUTO_BUF struct buf error = BUF(16 * KIB);

    text_escape(&error, core.error, core.error ? strlen(core.error) : 0);
    result.status = core.status;
    result.error = (char *)buf_text(&error);
    record.kind = PORTERO__RECORD__KIND__END;
    record.result = &result;
    awaiting = true;
    journal_end(&record, on_end_recorded);
    if (!loop_while(is_awaiting, LAST_ANSWER_MS))
        run_fail("the end of the run could not be recorded: portero-recorder does not answer");
}

/* With `start_fault`, the launcher's words replace it: if bwrap does not work, that is the cause.
 */
static void on_findings(void *start_fault, const Portero__FromLauncher *found,
                        struct wire_fds *fds UNUSED, const struct fault *fault)
{
    awaiting = false;
    if (fault && start_fault)
        *(struct fault *)start_fault = *fault;
    for (size_t i = 0; found && !start_fault && i < found->n_appeared; i++)
        services.note_appeared(found->appeared[i]);
    for (size_t i = 0; found && !start_fault && i < found->n_notes; i++)
        run_notice("%s", found->notes[i]);
    if (found && *found->past_limit && !core.error)
        core.error = xstrdup(found->past_limit);
}

static void take_findings(struct fault *start_fault)
{
    awaiting = true;
    launcher_ask(ORDER(finish, FINISH, true), on_findings, start_fault);
    if (!loop_while(is_awaiting, LAST_ANSWER_MS))
        run_fail("the launcher does not answer, so new protected files were not looked for");
    launcher_close(); /* it clears up while the end is recorded */
}

static int name_run(struct fault *fault)
{
    uint8_t id[RUN_ID_LENGTH / 2];

    if (sodium_init() < 0)
        return fail(fault, "cannot start libsodium");
    randombytes_buf(id, sizeof(id));
    sodium_bin2hex(core.run.id, sizeof(core.run.id), id, sizeof(id));
    return 0;
}

static int admit(const Portero__Terms *terms, Portero__Launch *launch, struct fault *fault)
{
    if (terms)
        return system_admit(terms, launch, fault);
    if (!launch->grant || *launch->own_state != '/')
        return fail(fault, "`portero` is of an older release than its broker; reinstall Portero");
    core.run.state_path = launch->own_state;
    if (!(core.run.requester = account_name(core.run.caller)))
        core.run.requester = xformat("%u", core.run.caller);
    return 0;
}

static int start(int launcher, const Portero__Terms *terms, struct fault *fault)
{
    if ((core.run.state_folder = place_open_state(core.run.state_path, fault)) < 0 ||
        name_run(fault) < 0)
        return -1;
    launcher_set_up(launcher, terms); /* it works on the scopes while the store is opened */
    int recorder = recorder_start(terms, fault);
    if (recorder < 0)
        return -1;
    journal_open(recorder);
    if (launcher_await_ready(launcher, fault) < 0 || operator_open(fault) < 0)
        return -1;
    EACH_PART (part)
        if ((*part)->start && (*part)->start(&core.run, fault) < 0)
            return -1;
    core.agent = capsule_start_agent(core.run.grant,
                                     &(struct list){core.run.launch->argv, core.run.launch->n_argv},
                                     (struct capsule_owner){.on_exit = on_agent_exit}, fault);
    if (!core.agent)
        take_findings(fault);
    return core.agent ? 0 : -1;
}

static Portero__Launch *hear_launch(int caller, const Portero__Terms *terms)
{
    Portero__FromCaller *first = terms ? system_begin(terms, caller, MAX_LAUNCH)
                                       : wire_receive(caller, &portero__from_caller__descriptor,
                                                      MAX_LAUNCH + GRANT_MAX_MESSAGE, NULL);

    if (first && first->body_case == PORTERO__FROM_CALLER__BODY_LAUNCH && first->launch->n_argv)
        return first->launch;
    if (terms || (!first && errno == 0))
        _exit(EXIT_PORTERO);
    die("portero-broker is started by `portero run`");
}

void run_start(int caller, int launcher, const Portero__Terms *terms)
{
    static const struct channel_type type = {.incoming = &portero__from_caller__descriptor,
                                             .max_size = 65 * KIB,
                                             .on_message = on_caller_message,
                                             .on_close = on_caller_close};
    struct fault fault;

    Portero__Launch *launch = hear_launch(caller, terms);
    core.run.launch = launch;
    core.caller = channel_new(core.run.base, caller, &type, NULL);
    if (admit(terms, launch, &fault) < 0 || start(launcher, terms, &fault) < 0) {
        core.status = EXIT_PORTERO;
        core.error = fault.text;
        if (terms)
            system_record_refusal(terms, fault.text);
        leave(&(Portero__Ended)PORTERO__ENDED__INIT);
    }
    record_start();
    run_watch(SIGTERM, EV_SIGNAL, on_terminate, NULL, 0);
    if (core.run.grant->limits.seconds)
        run_watch(-1, 0, on_time_limit, NULL, core.run.grant->limits.seconds * 1000);
    rights_settle();
}

void run_serve(void)
{
    Portero__Ended ended = PORTERO__ENDED__INIT;

    while (core.agent && event_base_loop(core.run.base, EVLOOP_ONCE) == 0)
        continue;
    if (!loop_while(is_winding_down, WIND_DOWN_MS) && core.unsettled)
        run_fail("the run ended while attempts still waited, so the record may lack them");
    if (start_failed)
        leave(&ended);
    take_findings(NULL);
    EACH_PART (part)
        if ((*part)->report)
            (*part)->report(&ended);
    record_end();
    leave(&ended);
}
