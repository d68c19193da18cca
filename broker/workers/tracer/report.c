#include "broker/workers/tracer/report.h"

#include "broker/shared/file_version.h"
#include "broker/shared/tracing.h"
#include "proto/wire.h"

typedef Portero__WatchedCall WatchedCall;
typedef Portero__WatchedCall__Named Named;

static uint64_t last_read; /* how many calls had passed, with the latest read */

static void send_report(const Portero__TracerReport *report)
{
    if (wire_send(BROKER_FD, &report->base, NULL, 0) < 0)
        _exit(0);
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

static WatchedCall call_of(uint32_t watch, const struct notification *seen)
{
    WatchedCall call = PORTERO__WATCHED_CALL__INIT;

    call.watch = watch;
    call.exe = seen->exe;
    call.use = seen->use;
    call.op = seen->call->op;
    call.change = seen->call->change;
    call.is_judged = seen->is_judged;
    return call;
}

bool report_passed(uint32_t watch, const struct notification *seen, uint64_t gate)
{
    uint64_t count = gate / GATE_STEP;
    struct passed *slot = &tracing->passed[count % PASSED_SLOTS];
    WatchedCall call = call_of(watch, seen);
    Named to = PORTERO__WATCHED_CALL__NAMED__INIT;
    struct file_version version = file_version_of(&seen->at.status);

    to.path = seen->to.path;
    call.to = &to;
    call.passed_ns = clock_wall_ns();
    call.path = seen->at.path;
    call.mode = seen->at.error ? 0 : seen->at.status.st_mode;
    call.version = (ProtobufCBinaryData){seen->is_late ? sizeof(version) : 0, (uint8_t *)&version};
    if (count - tracing->delivered >= PASSED_SLOTS ||
        portero__watched_call__get_packed_size(&call) > PASSED_BYTES)
        return false;
    slot->length = (uint32_t)portero__watched_call__pack(&call, slot->bytes);
    if (!atomic_compare_exchange_strong(&tracing->gate, &gate, gate + GATE_STEP))
        return false;
    if (seen->use == USE_READ && !seen->is_late)
        last_read = count + 1;
    if (tracing->delivered == count)
        send_report(&(Portero__TracerReport)PORTERO__TRACER_REPORT__INIT);
    return true;
}

bool report_reads_wait(void)
{
    return tracing->delivered < last_read;
}

void report_held(uint32_t watch, const struct notification *seen)
{
    Portero__TracerReport report = PORTERO__TRACER_REPORT__INIT;
    WatchedCall call = call_of(watch, seen);
    Named from, to;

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
    AUTO_FREE char *exe = pid > 0 ? process_exe(pid) : NULL;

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
