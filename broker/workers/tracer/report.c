#include "broker/workers/tracer/report.h"

#include "proto/wire.h"

typedef Portero__WatchedCall WatchedCall;
typedef Portero__WatchedCall__Named Named;

/* The socket has a lock of its own, since it may block. */
static pthread_mutex_t ring_lock = PTHREAD_MUTEX_INITIALIZER,
                       socket_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t last_read; /* how many calls had passed, with the latest read */

static void send_report(const Portero__TracerReport *report)
{
    pthread_mutex_lock(&socket_lock);
    if (wire_send(BROKER_FD, &report->base, NULL, 0) < 0)
        _exit(0);
    pthread_mutex_unlock(&socket_lock);
}

static Named *fill_named(Named *out, const struct named *named)
{
    portero__watched_call__named__init(out);
    out->path = named->path;
    out->folder = named->folder;
    out->device = named->identity.st_dev;
    out->inode = named->identity.st_ino;
    out->skipped = named->folder ? (uint32_t)named->skipped : 0;
    return named->path && (*named->path == '/' || named->folder) ? out : NULL;
}

static bool fill_passed(struct passed *call, uint32_t watch, const struct notification *seen)
{
    const char *exe = seen->exe ? seen->exe : "";

    *call = (struct passed){.watch = watch,
                            .mode = seen->at.error ? 0 : seen->at.status.st_mode,
                            .time_ns = clock_wall_ns(),
                            .version = file_version_of(&seen->at.status),
                            .use = (uint8_t)seen->use,
                            .op = (uint8_t)seen->call->op,
                            .change = (uint8_t)seen->call->change,
                            .is_judged = seen->is_judged,
                            .is_late = seen->is_late};
    if (strlen(exe) + strlen(seen->to.path) + strlen(seen->at.path) + 3 > sizeof(call->texts))
        return false;
    stpcpy(stpcpy(stpcpy(call->texts, exe) + 1, seen->to.path) + 1, seen->at.path);
    return true;
}

bool report_passed(uint32_t watch, const struct notification *seen, enum leeway leeway)
{
    pthread_mutex_lock(&ring_lock);
    uint64_t count = tracing->gate / GATE_STEP, gate = count * GATE_STEP + leeway;
    bool overtakes = seen->use >= USE_WRITE && !seen->at.error && tracing->delivered < last_read;
    bool passes = !overtakes && count - tracing->delivered < PASSED_SLOTS &&
                  fill_passed(&tracing->passed[count % PASSED_SLOTS], watch, seen) &&
                  atomic_compare_exchange_strong(&tracing->gate, &gate, gate + GATE_STEP);

    if (passes && seen->use == USE_READ && !seen->is_late)
        last_read = count + 1;
    pthread_mutex_unlock(&ring_lock);
    if (passes && tracing->delivered == count)
        send_report(&(Portero__TracerReport)PORTERO__TRACER_REPORT__INIT);
    return passes;
}

void report_held(uint32_t watch, const struct notification *seen)
{
    Portero__TracerReport report = PORTERO__TRACER_REPORT__INIT;
    WatchedCall call = PORTERO__WATCHED_CALL__INIT;
    Named from, to;

    call.watch = watch;
    call.exe = (char *)seen->exe;
    call.use = seen->use;
    call.op = seen->call->op;
    call.change = seen->call->change;
    call.is_judged = seen->is_judged;
    call.id = seen->id;
    call.pid = seen->pid;
    call.flags = seen->flags;
    call.executable = (seen->mode & S_IXUSR) != 0;
    call.walks = seen->to.descriptor >= 0;
    call.from = fill_named(&from, &seen->from);
    call.to = fill_named(&to, &seen->to);
    call.address = (char *)seen->address;
    call.port = seen->port;
    report.held = &call;
    send_report(&report);
}

void report_identity(pid_t pid)
{
    Portero__TracerReport report = PORTERO__TRACER_REPORT__INIT;
    struct caller *caller = caller_take(pid);
    AUTO_FREE char *exe = pid > 0 ? caller_read_exe(caller) : NULL;

    caller_give_back(caller);
    report.identified = true;
    report.exe = exe;
    send_report(&report);
}

void report_caller(const struct notification *seen)
{
    uint8_t slot = (uint8_t)seen->pid;

    tracing->pids[slot] = 0;
    if (!seen->exe || strlen(seen->exe) >= sizeof(*tracing->exes))
        return;
    stpcpy(tracing->exes[slot], seen->exe);
    tracing->pids[slot] = seen->pid;
}
