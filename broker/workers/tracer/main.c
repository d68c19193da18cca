/* portero-tracer: takes each seccomp notification of a run's capsules, and reads the call from its
 * process. It lets a plain one through at once, and hands the others to the broker. It has the ids
 * of the capsules' owner and no capability, and can open no file's contents. */
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "broker/policy/unpack.h"
#include "broker/workers/tracer/report.h"
#include "broker/workers/tracer/triage.h"
#include "proto/lockdown.h"
#include "proto/places.h"
#include "proto/wire.h"

/* From Linux 6.6: the tracer runs on the waiting program's CPU, which halves the round trip. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)

enum {
    SYNC_WAKE_UP = 1,
    SAMPLE = 64, /* notifications, by which to tell whether threads call side by side */
};

static const int allowed_calls[] = {SCMP_SYS(process_vm_readv), SCMP_SYS(open_tree),
                                    SCMP_SYS(readlinkat), SCMP_SYS(newfstatat)};

/* watched[0] is the broker, and watches[i] is what lies behind watched[i]. */
static struct pollfd *watched;
static struct watch {
    struct traced traced;
    uint32_t number;
    pid_t latest;
    unsigned calls, turns;
} * watches;
static size_t watch_count;

/* Waking on the caller's CPU gathers all the callers on one, which slows a threaded program. */
static void choose_wake_up(int listener, struct watch *watch, pid_t pid)
{
    watch->turns += watch->latest != pid;
    watch->latest = pid;
    if (watch->calls++ % SAMPLE)
        return;
    ioctl(listener, NOTIF_SET_FLAGS, watch->turns < SAMPLE / 3 ? SYNC_WAKE_UP : 0);
    watch->turns = 0;
}

/* Returns whether the call may go on. If not, the broker answers it. */
static bool handle(const struct watch *watch, struct notification *seen)
{
    uint64_t gate = tracing->gate;
    enum triage way = triage(&watch->traced, seen, gate % GATE_STEP, report_reads_wait());

    if (way == TRIAGE_IGNORE)
        return true;
    seen->exe = seen->is_judged ? process_exe(seen->pid) : NULL;
    seen->is_late = way == TRIAGE_PASS && is_of_a_flood(&watch->traced, seen);
    if (way == TRIAGE_PASS && report_passed(watch->number, seen, gate))
        return true;
    if (seen->call->effect == CALL_CONNECTS && equal(seen->address, CAPSULE_SOCKET)) {
        report_caller(seen);
        return true;
    }
    named_identify(&seen->from, seen->pid);
    named_identify(&seen->to, seen->pid);
    report_held(watch->number, seen);
    return false;
}

static void take_notification(int listener, struct watch *watch)
{
    struct seccomp_notif call = {0};
    struct notification seen = {0};

    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    choose_wake_up(listener, watch, (pid_t)call.pid);
    /* If this fails, the call was interrupted or its process is gone, and nothing waits. */
    if (!notification_read(&seen, &call) || handle(watch, &seen))
        ioctl(
            listener, SECCOMP_IOCTL_NOTIF_SEND,
            &(struct seccomp_notif_resp){.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
    notification_free(&seen);
}

static void add_watch(int fd, struct watch watch)
{
    watched = xreallocarray(watched, watch_count + 1, sizeof(*watched));
    watches = xreallocarray(watches, watch_count + 1, sizeof(*watches));
    watched[watch_count] = (struct pollfd){.fd = fd, .events = POLLIN};
    watches[watch_count++] = watch;
}

static void drop_watch(size_t index)
{
    close(watched[index].fd);
    close_fd(&watches[index].traced.root);
    watched[index] = watched[--watch_count];
    watches[index] = watches[watch_count];
}

/* The broker's end is this program's too. */
static Portero__TracerOrder *hear_order(struct wire_fds *fds)
{
    Portero__TracerOrder *order =
        wire_receive(BROKER_FD, &portero__tracer_order__descriptor, GRANT_MAX_MESSAGE + KIB, fds);

    if (!order)
        _exit(0);
    return order;
}

static void obey(const struct grant *grant)
{
    AUTO_FDS struct wire_fds fds = {0};
    AUTO_MESSAGE Portero__TracerOrder *order = hear_order(&fds);

    if (order->identify) {
        report_identity(order->identify);
        return;
    }
    struct traced traced = {.grant = order->jail ? grant->entries[order->jail - 1].jail : grant,
                            .witness = (enum witness_mode)order->witness,
                            .is_agent = !order->jail,
                            .root = wire_fds_take(&fds, 1)};
    add_watch(wire_fds_take(&fds, 0), (struct watch){.traced = traced, .number = order->watch});
}

/* The real ids stay the broker's, so that under the daemon the caller can send it no signal. */
static const struct grant *set_up(void)
{
    AUTO_FDS struct wire_fds memory = {0};
    AUTO_MESSAGE UNUSED Portero__TracerOrder *first = hear_order(&memory);
    AUTO_MESSAGE Portero__TracerOrder *order = hear_order(NULL);

    if (!memory.count || !order->grant)
        die("portero-tracer is started by portero-broker");
    tracing_map(memory.fd[0]);
    if (setegid(order->gid) < 0 || seteuid(order->uid) < 0)
        die("cannot take the capsules' ids: %s", strerror(errno));
    lockdown_memory(); /* which a change of ids may have undone */
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));

    struct grant *grant = grant_unpack(order->grant, guards_unpack);
    if (*order->hidden)
        guard_add(grant, order->hidden, GUARD_DENY, "", false);
    return grant;
}

int main(void)
{
    sigset_t all;

    lockdown_memory();
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    const struct grant *grant = set_up();

    add_watch(BROKER_FD, (struct watch){0});
    for (;;) {
        if (poll(watched, watch_count, -1) <= 0)
            continue;
        for (size_t i = watch_count - 1; i > 0; i--)
            if (watched[i].revents & POLLIN)
                take_notification(watched[i].fd, &watches[i]);
            else if (watched[i].revents & POLLHUP) /* POLLERR only says that a signal came */
                drop_watch(i);
        if (watched[0].revents)
            obey(grant);
    }
}
