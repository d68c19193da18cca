/* terminal.run: an allowlisted argv in a fresh jail. Its output passes through the broker, which
 * keeps a snapshot and never reads it. The jail is the boundary, not the allowlist. */
#include <fcntl.h>
#include <signal.h>

#include "broker/mediate/call.h"
#include "broker/mediate/terminal/pump.h"
#include "proto/path.h"

enum {
    MAX_JAILS = 16, /* further calls wait their turn */
    DEFAULT_SECONDS = 600,
    FIRST_SNAPSHOT_MS = 250,
};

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
    uint64_t snapshot_delay_ms;
    uint64_t bytes;

    int status;
    char *error; /* why it never ran, or was ended */
};

static TAILQ_HEAD(, job) jobs = TAILQ_HEAD_INITIALIZER(jobs);
static size_t started_count;

static void start_waiting(void);

/* Output so far. A long command is snapshotted ever more rarely, as the agent may act meanwhile. */
static void remember(struct job *job)
{
    const struct attempt *attempt = &job->call->attempt;

    if (job->snapshot.length == job->remembered)
        return;
    AUTO_FREE char *name = xformat("terminal:%.200s", attempt->request.arg);
    services.add_source(attempt, name, NULL, job->snapshot.data, job->snapshot.length);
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

    job->bytes += length;
    buf_add(&job->snapshot, bytes, length < room ? length : room);
    if (room && !evtimer_pending(job->snapshot_timer, NULL))
        run_set_timer(job->snapshot_timer, job->snapshot_delay_ms);
}

static void stop_pumps(struct job *job)
{
    for (size_t i = 0; i < COUNT(job->pumps); i++)
        pump_free(take_pointer(&job->pumps[i]));
}

static void job_end(struct job *job)
{
    remember(job);
    stop_pumps(job);
    close_fd(&job->outputs[0]);
    close_fd(&job->outputs[1]);
    TAILQ_REMOVE(&jobs, job, link);
    started_count -= job->started;
    event_free(job->limit);
    event_free(job->snapshot_timer);
    call_exit(job->call, job->status, job->bytes, job->error);
    buf_free(&job->snapshot);
    free(job->error);
    free(job);
}

static void end_if_done(void *context)
{
    struct job *job = context;

    if (job->jail || pump_is_running(job->pumps[1]) || pump_is_running(job->pumps[2]))
        return;
    job_end(job);
    start_waiting();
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
    uint64_t seconds = job->call->attempt.decision->entry->jail->limits.seconds;
    return seconds ? seconds : DEFAULT_SECONDS;
}

static void on_time_limit(int fd UNUSED, short what UNUSED, void *argument)
{
    struct job *job = argument;
    AUTO_FREE char *why = xformat("the command passed its time limit of %llu seconds; "
                                  "`limits.seconds` in the entry's `grant` sets it",
                                  (unsigned long long)seconds_allowed(job));

    job_kill(job, why);
    start_waiting();
}

static void on_jail_start(struct capsule *jail, int streams[3])
{
    struct job *job = jail->owner.context;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    int out[2] = {-1, -1}, err[2] = {-1, -1};

    if (job->error || pipe2(out, O_CLOEXEC) < 0 || pipe2(err, O_CLOEXEC) < 0) {
        job_kill(job, "the broker has no descriptors left for the command's output");
    } else {
        job->outputs[0] = take_fd(&out[1]);
        job->outputs[1] = take_fd(&err[1]);
        job->pumps[0] = pump_bytes(&job->call->body, take_fd(&streams[0]));
        for (int i = 1; i <= 2; i++)
            job->pumps[i] = pump_pipe(take_fd(&streams[i]), job->outputs[i - 1],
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

    job->jail = NULL;
    job->call->attempt.request.sealed = true; /* only its output is left */
    job->status = status;
    if (error)
        set_error(job, error);
    end_if_done(job);
}

/* Where the agent stands must not choose the program: "./x" is always the one of the run's working
 * directory, and a bare name is looked up on the jail's own PATH. */
static void resolve_argv(const struct call *call, struct list *argv)
{
    const struct list *args = &call->attempt.request.args;

    list_take(argv, strchr(args->items[0], '/')
                        ? path_absolute(args->items[0], call->attempt.run->grant->site.cwd, NULL)
                        : xstrdup(args->items[0]));
    for (size_t i = 1; i < args->count; i++)
        list_add(argv, args->items[i]);
}

static void job_start(struct job *job)
{
    struct call *call = job->call;
    struct capsule_owner owner = {
        .on_start = on_jail_start, .on_exit = on_jail_exit, .context = job};
    AUTO_LIST struct list argv = {0};
    struct fault fault;

    resolve_argv(call, &argv);
    job->started = true;
    started_count++;
    run_set_timer(job->limit, seconds_allowed(job) * 1000);
    job->jail = capsule_start_jail(call->attempt.decision->entry, &argv, call->cwd, owner, &fault);
    if (job->jail)
        return;
    job->status = EXIT_PORTERO;
    set_error(job, fault.text);
    job_end(job);
}

static void start_waiting(void)
{
    while (started_count < MAX_JAILS) {
        struct job *job;
        TAILQ_FOREACH (job, &jobs, link)
            if (!job->started && attempt_may_act(&job->call->attempt))
                break;
        if (!job || job->call->attempt.run->ending)
            return;
        job_start(job);
    }
}

static void on_cancel(struct call *call, enum cut why)
{
    static const char *const reasons[] = {
        [CUT_REVOKED] = "the command was ended: terminal.run was revoked",
        [CUT_PRIVATE] = "the command was ended: private data was read, and its jail has network "
                        "access that is not `trusted`",
        [CUT_LEFT] = "the caller left",
    };

    job_kill(call->state, reasons[why]);
    start_waiting();
}

static void act(struct call *call)
{
    struct job *job = xcalloc(1, sizeof(*job));

    *job = (struct job){
        .call = call,
        .outputs = {-1, -1},
        .limit = run_watch(-1, 0, on_time_limit, job, 0),
        .snapshot_timer = run_watch(-1, 0, on_snapshot_due, job, 0),
        .snapshot = BUF(SOURCE_MAX_SIZE),
        .snapshot_delay_ms = FIRST_SNAPSHOT_MS,
    };
    call->state = job;
    call->on_cancel = on_cancel;
    TAILQ_INSERT_TAIL(&jobs, job, link);
    start_waiting();
}

static bool finish(void)
{
    for (struct job *job = TAILQ_FIRST(&jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        if (!job->error || !job->jail)
            job_kill(job, "the run ended");
    }
    return !TAILQ_EMPTY(&jobs);
}

const struct handler terminal_handler = {.describe = call_describe_command, .act = act};
const struct part terminal_part = {.finish = finish};
