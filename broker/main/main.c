/* portero-broker: one run, from its launch to its last record. Descriptor 3 is the caller, and 4
 * the launcher. All that needs more than the final allowlist happens before the agent exists. */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sodium.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>

#include "broker/core/admit.h"
#include "broker/core/launcher_link.h"
#include "broker/core/operator.h"
#include "broker/core/rights.h"
#include "broker/core/system.h"
#include "broker/main/tables.h"
#include "broker/observe/repeats.h"
#include "broker/observe/summary.h"
#include "broker/shared/terms.h"
#include "proto/channel.h"
#include "proto/lockdown.h"
#include "proto/places.h"
#include "proto/text.h"

enum {
    CALLER_FD = 3,
    LAUNCHER_FD = 4,
    MAX_LAUNCH = 16 * 1024 * 1024, /* without its loaded grant */
    WIND_DOWN_MS = 15 * 1000,
    EXIT_TIMED_OUT = 124,
};

/* No exec, no fork, no mount, no tracing, and no way to make memory executable. */
static const int allowed_calls[] = {
    /* the state folder, and files through the launcher's trees */
    SCMP_SYS(openat),
    SCMP_SYS(openat2),
    SCMP_SYS(newfstatat),
    SCMP_SYS(statx),
    SCMP_SYS(fstatfs),
    SCMP_SYS(readlink),
    SCMP_SYS(readlinkat),
    SCMP_SYS(getdents64),
    SCMP_SYS(mkdirat),
    SCMP_SYS(renameat),
    SCMP_SYS(renameat2),
    SCMP_SYS(linkat),
    SCMP_SYS(unlinkat),
    SCMP_SYS(umask),
    SCMP_SYS(faccessat),
    SCMP_SYS(faccessat2),
    SCMP_SYS(pread64),
    SCMP_SYS(pwrite64),
    SCMP_SYS(pwritev),
    SCMP_SYS(ftruncate),
    SCMP_SYS(fallocate),
    SCMP_SYS(fsync),
    SCMP_SYS(fdatasync),
    SCMP_SYS(flock),
    SCMP_SYS(memfd_create),
    /* sockets: connect is for a granted Unix socket */
    SCMP_SYS(pipe2),
    SCMP_SYS(socketpair),
    SCMP_SYS(socket),
    SCMP_SYS(connect),
    SCMP_SYS(accept4),
    SCMP_SYS(getsockopt),
    SCMP_SYS(setsockopt),
    SCMP_SYS(sendto),
    /* the witness, operators, and another broker that is stopped while it holds the store */
    SCMP_SYS(process_vm_readv),
    SCMP_SYS(setresuid),
    SCMP_SYS(setresgid),
    SCMP_SYS(getuid),
    SCMP_SYS(geteuid),
    SCMP_SYS(pidfd_open),
    SCMP_SYS(kill),
};

static void on_caller_message(void *argument, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__FromCaller *said = message;
    struct run *run = argument;

    if (said->body_case == PORTERO__FROM_CALLER__BODY_SIGNAL && run->agent)
        capsule_signal(run->agent, said->signal);
}

static void on_caller_close(void *run, const char *problem UNUSED)
{
    run_end(run, 128 + SIGKILL, "`portero run` was killed");
}

static const struct channel_type caller_channel = {
    .incoming = &portero__from_caller__descriptor,
    .max_size = KIB,
    .on_message = on_caller_message,
    .on_close = on_caller_close,
};

static void on_agent_exit(struct capsule *capsule, int status, const char *error)
{
    struct run *run = capsule->run;
    struct capsule *jail;

    run->agent = NULL;
    run_end(run, status, error);
    LIST_FOREACH (jail, &run->capsules, link)
        capsule_kill(jail);
}

static void on_time_limit(int fd UNUSED, short what UNUSED, void *argument)
{
    struct run *run = argument;
    AUTO_FREE char *why =
        xformat("stopped by limits.seconds: %" PRIu64, run->grant->limits.seconds);

    run_end(run, EXIT_TIMED_OUT, why);
}

static void on_terminate(int number, short what UNUSED, void *run)
{
    run_end(run, 128 + number, "the broker was told to stop");
}

static void keep_fault(void *kept, uint64_t seq UNUSED, const struct fault *fault)
{
    if (fault)
        *(struct fault *)kept = *fault;
}

static int commit_now(struct run *run, const Portero__Record *record, struct fault *fault)
{
    fault->text[0] = '\0';
    journal_commit(run, record, keep_fault, fault);
    journal_flush(run);
    return fault->text[0] ? -1 : 0;
}

static int record_start(struct run *run, struct fault *fault)
{
    const Portero__Launch *launch = run->launch;
    Portero__Record record = PORTERO__RECORD__INIT;
    Portero__Start start = PORTERO__START__INIT;
    struct blob grant = blob_of(run->grant->json, strlen(run->grant->json));
    AUTO_FREE ProtobufCBinaryData *argv = xcalloc(launch->n_argv, sizeof(*argv));

    for (size_t i = 0; i < launch->n_argv; i++)
        argv[i] = wire_bytes(launch->argv[i]);
    start.grant = wire_bytes(run->grant->json);
    start.grant_sha256 = (ProtobufCBinaryData){SHA256_SIZE, grant.sha256};
    start.argv = argv;
    start.n_argv = launch->n_argv;
    start.uid = run->caller;
    start.cwd = wire_bytes(launch->cwd);
    start.home = wire_bytes(launch->home);
    record.kind = PORTERO__RECORD__KIND__START;
    record.start = &start;
    return commit_now(run, &record, fault);
}

static void record_end(struct run *run)
{
    Portero__Record record = PORTERO__RECORD__INIT;
    Portero__Result result = PORTERO__RESULT__INIT;
    AUTO_BUF struct buf error = BUF(16 * KIB);
    struct fault fault;

    text_escape(&error, run->error, run->error ? strlen(run->error) : 0);
    repeats_flush(run);
    journal_note_gap(run);
    result.status = run->status;
    result.error = (char *)buf_text(&error);
    record.kind = PORTERO__RECORD__KIND__END;
    record.result = &result;
    if (commit_now(run, &record, &fault) < 0)
        run_notice(run, "the end of the run could not be recorded: %s", fault.text);
}

static void name_run(struct run *run)
{
    uint8_t id[RUN_ID_LENGTH / 2];
    struct timespec now;

    randombytes_buf(id, sizeof(id));
    sodium_bin2hex(run->id, sizeof(run->id), id, sizeof(id));
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    run->began_ns = (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static int prepare(struct run *run, struct fault *fault)
{
    if ((run->state_folder = place_open_state(run->state_path, fault)) < 0)
        return -1;
    /* The launcher works on the scopes while the store is opened. */
    admit_set_up(run, LAUNCHER_FD);
    if (sodium_init() < 0)
        return fail(fault, "cannot start libsodium");
    run->state.grant = run->grant;
    name_run(run);
    attempts_start(run);
    if (journal_open(run, fault) < 0 || launcher_await(run, fault) < 0 ||
        admit_complete(run, fault) < 0)
        return -1;
    if (run->system)
        system_watch(run);
    for (const struct part *const *part = parts; *part; part++)
        if ((*part)->start && (*part)->start(run, fault) < 0)
            return -1;
    return 0;
}

/* The command is sent to init only from the loop, so it cannot start before this returns. */
static int start(struct run *run, struct fault *fault)
{
    AUTO_FREE char *line = xformat("{\"event\":\"start\",\"run\":\"%s\"}", run->id);

    run->agent = capsule_start_agent(run, (struct capsule_owner){.on_exit = on_agent_exit}, fault);
    if (!run->agent) {
        /* If bwrap does not work, that is the cause, and the launcher's words are the better. */
        AUTO_MESSAGE UNUSED void *fine =
            launcher_ask(run, ORDER(finish, FINISH, true), NULL, fault);
        return -1;
    }
    if (record_start(run, fault) < 0)
        return -1;
    run_status_line(run, line);
    run_watch(run, SIGTERM, EV_SIGNAL, on_terminate, run, 0);
    if (run->grant->limits.seconds)
        run_watch(run, -1, 0, on_time_limit, run, run->grant->limits.seconds * 1000);
    rights_settle(run, run->launcher->ready->capsule_uid, run->launcher->ready->capsule_gid);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
    return 0;
}

static void wake(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
}

static void wind_down(struct run *run)
{
    int64_t deadline = clock_steady_ms() + WIND_DOWN_MS;

    run->ending = true;
    run_watch(run, -1, EV_PERSIST, wake, NULL, 100);
    for (bool busy = true; busy && clock_steady_ms() < deadline;) {
        if (attempts_busy(run))
            journal_flush(run);
        busy = attempts_busy(run) || !LIST_EMPTY(&run->capsules);
        for (const struct part *const *part = parts; *part; part++)
            busy |= (*part)->finish && (*part)->finish(run);
        if (busy)
            event_base_loop(run->base, EVLOOP_ONCE);
    }
}

static void take_findings(struct run *run)
{
    struct fault ignored;
    AUTO_MESSAGE Portero__FromLauncher *found =
        launcher_ask(run, ORDER(finish, FINISH, true), NULL, &ignored);

    close_fd(&run->launcher->socket); /* it clears up while the end is recorded */
    for (size_t i = 0; found && i < found->n_appeared; i++)
        summary_add_appeared(run, found->appeared[i]);
    if (found && found->out_of_memory && !run->error)
        run->error = xformat("a process was killed by limits.memoryMiB: %" PRIu64,
                             run->grant->limits.memory_mib);
}

static _Noreturn void leave(struct run *run)
{
    Portero__ToCaller message = PORTERO__TO_CALLER__INIT;
    Portero__Ended ended = PORTERO__ENDED__INIT;

    operator_withdraw(run);
    ended.status = run->status;
    ended.error = run->error ? run->error : "";
    ended.summary = summary_text(run);
    message.body_case = PORTERO__TO_CALLER__BODY_ENDED;
    message.ended = &ended;
    channel_send(run->to_caller, &message.base, NULL, 0);
    /* A caller of the daemon who never reads must not keep it from stopping. */
    int64_t deadline = run->system ? clock_steady_ms() + WIND_DOWN_MS : INT64_MAX;
    while (channel_backlog(run->to_caller) && clock_steady_ms() < deadline &&
           event_base_loop(run->base, EVLOOP_ONCE) == 0)
        continue;
    _exit(0);
}

static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* With poll, a program that waits for the witness hands over its processor. Epoll loses that hint,
 * and wakes another. */
static struct event_base *make_loop(void)
{
    struct event_config *config = event_config_new();
    struct event_base *base = NULL;

    if (!config || event_config_avoid_method(config, "epoll") < 0 ||
        event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV) < 0 ||
        !(base = event_base_new_with_config(config)))
        die("cannot make an event loop");
    event_config_free(config);
    return base;
}

static Portero__Launch *hear_launch(struct run *run, const Portero__Terms *terms)
{
    Portero__FromCaller *first = terms ? system_begin(run, terms, CALLER_FD, MAX_LAUNCH)
                                       : wire_receive(CALLER_FD, &portero__from_caller__descriptor,
                                                      MAX_LAUNCH + GRANT_MAX_MESSAGE, NULL);

    if (!first && (terms || errno == 0))
        _exit(EXIT_PORTERO);
    if (!first || first->body_case != PORTERO__FROM_CALLER__BODY_LAUNCH || !first->launch->n_argv)
        die("portero-broker is started by `portero run`");
    return first->launch;
}

int main(int argc, char **argv)
{
    static struct run run;
    struct fault fault;

    lockdown_memory();
    raise_descriptor_limit();
    umask(077);
    tzset(); /* now, while its file can still be read */
    run.caller = getuid();
    run.base = make_loop();
    const Portero__Terms *terms = argc > 1 && equal(argv[1], TERMS_FLAG) ? terms_accept() : NULL;
    Portero__Launch *launch = hear_launch(&run, terms);
    run.launch = launch;
    run.to_caller = channel_new(run.base, CALLER_FD, &caller_channel, &run);

    if ((terms ? system_admit(&run, terms, launch, &fault) : admit(&run, &fault)) < 0 ||
        prepare(&run, &fault) < 0 || start(&run, &fault) < 0) {
        run.status = EXIT_PORTERO;
        run.error = fault.text;
        leave(&run);
    }
    while (run.agent && event_base_loop(run.base, EVLOOP_ONCE) == 0)
        continue;
    wind_down(&run);
    take_findings(&run);
    record_end(&run);
    leave(&run);
}
