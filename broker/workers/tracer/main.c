/* portero-tracer: takes each seccomp notification of a run's capsules, and reads the call from its
 * process. It lets a plain one through at once, and hands the others to the broker. It has the ids
 * of the capsules' owner and no capability, and can open no file's contents. */
#include <malloc.h>
#include <poll.h>
#include <signal.h>

#include "broker/policy/unpack.h"
#include "broker/workers/tracer/report.h"
#include "broker/workers/tracer/watch.h"
#include "proto/lockdown.h"
#include "proto/wire.h"

static const int allowed_calls[] = {SCMP_SYS(process_vm_readv), SCMP_SYS(open_tree),
                                    SCMP_SYS(readlinkat), SCMP_SYS(newfstatat)};

/* watched[0] is the broker, and watches[i] is behind watched[i]: a jail or a sub-agent. */
static struct pollfd *watched;
static struct watch **watches;
static size_t watch_count;

static void add_watch(int fd, struct watch *watch)
{
    watched = xreallocarray(watched, watch_count + 1, sizeof(*watched));
    watches = xreallocarray(watches, watch_count + 1, sizeof(struct watch *));
    watched[watch_count] = (struct pollfd){.fd = fd, .events = POLLIN};
    watches[watch_count++] = watch;
}

static void drop_watch(size_t index)
{
    close(watched[index].fd);
    close_fd(&watches[index]->traced.root);
    free(watches[index]);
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
    struct watch *watch = xcalloc(1, sizeof(*watch));

    watch->traced =
        (struct traced){.grant = order->jail ? grant->entries[order->jail - 1].jail : grant,
                        .witness = (enum witness_mode)order->witness,
                        .is_agent = !order->jail,
                        .root = wire_fds_take(&fds, 1)};
    watch->number = order->watch;
    watch->listener = wire_fds_take(&fds, 0);
    if (watch->number == 1 && watch->traced.is_agent)
        threads_serve(watch);
    else
        add_watch(watch->listener, watch);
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
    mallopt(M_ARENA_MAX, 1); /* to trim another, the C library would open a file */
    callers_set_up();
    threads_start();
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
    add_watch(BROKER_FD, NULL);
    const struct grant *grant = set_up();

    for (;;) {
        if (poll(watched, watch_count, -1) <= 0)
            continue;
        for (size_t i = watch_count - 1; i > 0; i--)
            if (watched[i].revents & POLLIN)
                watch_serve(watches[i]);
            else if (watched[i].revents & POLLHUP) /* POLLERR only says that a signal came */
                drop_watch(i);
        if (watched[0].revents)
            obey(grant);
    }
}
