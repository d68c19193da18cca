/* terminal.run: an allowlisted argv in a fresh jail. Its output passes through the broker, which
 * keeps a snapshot and never reads it. The jail is the boundary, not the allowlist. */
#include <fcntl.h>
#include <signal.h>

#include "broker/core/call.h"
#include "broker/core/journal.h"
#include "broker/mediate/revoked.h"
#include "broker/mediate/terminal/pump.h"
#include "broker/observe/sources.h"
#include "proto/path.h"
#include "proto/text.h"

enum {
    MAX_JAILS = 16, /* further calls wait their turn */
    DEFAULT_SECONDS = 600,
    FIRST_SNAPSHOT_MS = 250,
};

extern const struct handler terminal_handler;
extern const struct part terminal_part;

struct job {
    TAILQ_ENTRY(job) link;
    struct call *call;
    bool started;
    struct capsule *jail; /* until it exits */
    struct pump *pumps[3];
    int outputs[2]; /* keeps the caller from seeing the end before the output is a source */
    struct event *limit, *snapshot_timer;

    struct buf snapshot;
    size_t remembered;
    int64_t snapshot_delay_ms;
    uint64_t bytes;

    int status;
    char *error;  /* why it never ran, or was ended */
    bool was_cut; /* a cut waits for its jail to end */
};

struct jails {
    TAILQ_HEAD(, job) jobs;
    size_t started, unconfirmed_cuts;
};

static void start_waiting(struct run *run);

/* Output so far. A long command is snapshotted ever more rarely, as the agent may act meanwhile. */
static void remember(struct job *job)
{
    const struct attempt *attempt = &job->call->attempt;

    if (job->snapshot.length == job->remembered)
        return;
    AUTO_FREE char *name = xformat("terminal:%.200s", attempt->request.arg);
    sources_add_bytes(attempt->run, name, job->snapshot.data, job->snapshot.length);
    job->remembered = job->snapshot.length;
}

static void on_snapshot_due(int fd UNUSED, short what UNUSED, void *argument)
{
    struct job *job = argument;

    job->snapshot_delay_ms *= 2;
    remember(job);
}

static void on_output(void *context, const void *bytes, size_t length)
{
    struct job *job = context;
    size_t room = SOURCE_MAX_SIZE - job->snapshot.length;
    struct timeval delay = {job->snapshot_delay_ms / 1000, job->snapshot_delay_ms % 1000 * 1000};

    job->bytes += length;
    buf_add(&job->snapshot, bytes, length < room ? length : room);
    if (room && !evtimer_pending(job->snapshot_timer, NULL))
        evtimer_add(job->snapshot_timer, &delay);
}

static void stop_pumps(struct job *job)
{
    for (size_t i = 0; i < COUNT(job->pumps); i++)
        pump_free(take_pointer(&job->pumps[i]));
}

static void confirm_cuts(struct run *run)
{
    const struct job *job;

    TAILQ_FOREACH (job, &run->jails->jobs, link)
        if (job->was_cut && job->jail)
            return;
    while (run->jails->unconfirmed_cuts) {
        run->jails->unconfirmed_cuts--;
        run_cut_done(run);
    }
}

static void reply_with_end(struct job *job)
{
    const struct attempt *attempt = &job->call->attempt;
    Portero__Result result = PORTERO__RESULT__INIT;
    Portero__Reply reply = PORTERO__REPLY__INIT;

    result.status = reply.status = job->status;
    result.bytes = job->bytes;
    if (job->error)
        result.error = reply.message = job->error;
    journal_result(attempt->run, attempt->seq, &result);
    call_finish(job->call, &reply, NULL, 0);
}

static void job_end(struct job *job)
{
    struct jails *jails = job->call->attempt.run->jails;

    remember(job);
    stop_pumps(job);
    close_fd(&job->outputs[0]);
    close_fd(&job->outputs[1]);
    TAILQ_REMOVE(&jails->jobs, job, link);
    jails->started -= job->started;
    event_free(job->limit);
    event_free(job->snapshot_timer);
    reply_with_end(job);
    buf_free(&job->snapshot);
    free(job->error);
    free(job);
}

static void end_if_done(void *context)
{
    struct job *job = context;
    struct run *run = job->call->attempt.run;

    if (job->jail || pump_is_running(job->pumps[1]) || pump_is_running(job->pumps[2]))
        return;
    job_end(job);
    start_waiting(run);
}

static void set_error(struct job *job, const char *why)
{
    if (!job->error)
        job->error = xstrdup(why);
}

/* The job may be gone afterwards. */
static void job_kill(struct job *job, const char *why)
{
    set_error(job, why);
    stop_pumps(job);
    job->status = 128 + SIGKILL;
    if (job->jail)
        capsule_kill(job->jail);
    else
        job_end(job);
}

static uint64_t seconds_allowed(const struct job *job)
{
    uint64_t seconds = job->call->attempt.decision.entry->jail->limits.seconds;
    return seconds ? seconds : DEFAULT_SECONDS;
}

static void on_time_limit(int fd UNUSED, short what UNUSED, void *argument)
{
    struct job *job = argument;
    struct run *run = job->call->attempt.run;
    AUTO_FREE char *why = xformat("the command passed its time limit of %llu seconds; "
                                  "`limits.seconds` in the entry's `grant` sets it",
                                  (unsigned long long)seconds_allowed(job));

    job_kill(job, why);
    start_waiting(run);
}

static void on_jail_start(struct capsule *jail, int streams[3])
{
    struct job *job = jail->owner.context;
    struct event_base *base = jail->run->base;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    int out[2] = {-1, -1}, err[2] = {-1, -1};

    if (job->error || pipe2(out, O_CLOEXEC) < 0 || pipe2(err, O_CLOEXEC) < 0) {
        job_kill(job, "the broker has no descriptors left for the command's output");
    } else {
        job->outputs[0] = take_fd(&out[1]);
        job->outputs[1] = take_fd(&err[1]);
        job->pumps[0] = pump_bytes(base, &job->call->body, take_fd(&streams[0]));
        for (int i = 1; i <= 2; i++)
            job->pumps[i] = pump_pipe(base, take_fd(&streams[i]), job->outputs[i - 1],
                                      (struct pump_owner){on_output, end_if_done, job});
        reply.handle = PORTERO__REPLY__HANDLE__OUTPUT;
        call_reply(job->call, &reply, (int[]){out[0], err[0]}, 2);
    }
    int rest[] = {streams[0], streams[1], streams[2], out[0], out[1], err[0], err[1]};
    for (size_t i = 0; i < COUNT(rest); i++)
        close_fd(&rest[i]);
}

static void on_jail_exit(struct capsule *jail, int status, const char *error)
{
    struct job *job = jail->owner.context;
    struct run *run = jail->run;

    job->jail = NULL;
    job->status = status;
    if (error)
        set_error(job, error);
    end_if_done(job);
    confirm_cuts(run);
}

/* Where the agent stands must not choose the program: "./x" is always the one of the run's working
 * directory, and a bare name is looked up on the jail's own PATH. */
static void resolve_argv(const struct call *call, struct list *argv)
{
    const struct list *args = &call->attempt.request.args;

    list_take(argv, strchr(args->items[0], '/')
                        ? path_absolute(args->items[0], call->attempt.grant->site.cwd, NULL)
                        : xstrdup(args->items[0]));
    for (size_t i = 1; i < args->count; i++)
        list_add(argv, args->items[i]);
}

static void job_start(struct job *job)
{
    struct call *call = job->call;
    struct run *run = call->attempt.run;
    struct capsule_owner owner = {on_jail_start, on_jail_exit, job};
    AUTO_LIST struct list argv = {0};
    struct fault fault;

    resolve_argv(call, &argv);
    job->started = true;
    run->jails->started++;
    evtimer_add(job->limit, &(struct timeval){.tv_sec = (time_t)seconds_allowed(job)});
    job->jail =
        capsule_start_jail(run, call->attempt.decision.entry, argv.items, call->cwd, owner, &fault);
    if (job->jail)
        return;
    job->status = EXIT_PORTERO;
    set_error(job, fault.text);
    job_end(job);
}

static void start_waiting(struct run *run)
{
    while (run->jails->started < MAX_JAILS && !run->ending) {
        struct job *job;
        TAILQ_FOREACH (job, &run->jails->jobs, link)
            if (!job->started)
                break;
        if (!job)
            return;
        job_start(job);
    }
}

static void on_abandon(struct call *call)
{
    struct run *run = call->attempt.run;

    job_kill(call->state, "the caller left");
    start_waiting(run);
}

static void act(struct call *call)
{
    struct run *run = call->attempt.run;
    struct job *job = xcalloc(1, sizeof(*job));

    if (!run->jails) {
        run->jails = xcalloc(1, sizeof(*run->jails));
        TAILQ_INIT(&run->jails->jobs);
    }
    *job = (struct job){
        .call = call,
        .outputs = {-1, -1},
        .limit = run_watch(run, -1, 0, on_time_limit, job, 0),
        .snapshot_timer = run_watch(run, -1, 0, on_snapshot_due, job, 0),
        .snapshot = BUF(SOURCE_MAX_SIZE),
        .snapshot_delay_ms = FIRST_SNAPSHOT_MS,
    };
    call->state = job;
    call->on_abandon = on_abandon;
    TAILQ_INSERT_TAIL(&run->jails->jobs, job, link);
    start_waiting(run);
}

static void describe(struct call *call, struct buf *json)
{
    const struct list *args = &call->attempt.request.args;

    buf_add_text(json, "{\"argv\":[");
    for (size_t i = 0; i < args->count; i++) {
        buf_add_text(json, i ? "," : "");
        text_json(json, args->items[i], strlen(args->items[i]));
    }
    buf_add_text(json, "],\"cwd\":");
    text_json(json, call->cwd, strlen(call->cwd));
    buf_add_text(json, ",\"stdin\":");
    text_json(json, call->body.data, call->body.length);
    buf_add_byte(json, '}');
}

static bool reaches_untrusted(const struct grant_entry *terminal)
{
    for (size_t i = 0; i < terminal->jail->entry_count && !terminal->trusted; i++) {
        const struct grant_entry *entry = &terminal->jail->entries[i];
        if ((entry->endpoint_count || entry->port_count) && !entry->trusted)
            return true;
    }
    return false;
}

static void cut_job(struct job *job, enum cut why)
{
    bool has_exited = job->started && !job->jail;

    if (why == CUT_REVOKED ? !call_is_revoked(job->call)
                           : has_exited || !reaches_untrusted(job->call->attempt.decision.entry))
        return;
    job->was_cut = true;
    job_kill(job, why == CUT_REVOKED
                      ? "the command was ended: terminal.run was revoked"
                      : "the command was ended: private data was read, and its jail has "
                        "network access that is not `trusted`");
}

static void cut(struct run *run, enum cut why)
{
    if (!run->jails) {
        run_cut_done(run);
        return;
    }
    for (struct job *job = TAILQ_FIRST(&run->jails->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        cut_job(job, why);
    }
    run->jails->unconfirmed_cuts++;
    confirm_cuts(run);
    start_waiting(run);
}

static bool finish(struct run *run)
{
    if (!run->jails)
        return false;
    for (struct job *job = TAILQ_FIRST(&run->jails->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (!job->error || !job->jail)
            job_kill(job, "the run ended");
    }
    return !TAILQ_EMPTY(&run->jails->jobs);
}

const struct handler terminal_handler = {.describe = describe, .act = act};
const struct part terminal_part = {.cut = cut, .finish = finish};
