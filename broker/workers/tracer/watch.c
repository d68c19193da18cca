#include "broker/workers/tracer/watch.h"

#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "broker/workers/tracer/report.h"
#include "proto/places.h"

/* From Linux 6.6: the tracer runs on the waiting program's CPU, which halves the round trip. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)

enum {
    SYNC_WAKE_UP = 1,
    SAMPLE = 128,        /* notifications, by which to tell whether threads call side by side */
    LINGER = 8 * SAMPLE, /* as a thread makes none while another program has its processor */
    MAX_THREADS = 4,
    STACK_SIZE = 1024 * 1024,
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct watch *_Atomic watch;
    _Atomic bool all_serve; /* otherwise the first alone does, as each call would wake them all */
    _Atomic size_t count;
    sem_t ready;
} threads = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void tell_threads(void)
{
    pthread_mutex_lock(&threads.lock);
    pthread_cond_broadcast(&threads.changed);
    pthread_mutex_unlock(&threads.lock);
}

/* Waking on the caller's CPU gathers all the callers on one, which slows a threaded program. */
static void choose_wake_up(struct watch *watch, pid_t pid)
{
    if (atomic_exchange(&watch->latest, pid) != pid)
        watch->turns++;
    if (watch->calls++ % SAMPLE)
        return;
    if (atomic_exchange(&watch->turns, 0) >= SAMPLE / 16)
        watch->side_by_side_at = watch->calls;
    bool side_by_side = watch->side_by_side_at && watch->calls - watch->side_by_side_at < LINGER;

    ioctl(watch->listener, NOTIF_SET_FLAGS, side_by_side ? 0 : SYNC_WAKE_UP);
    if (watch == threads.watch && !atomic_exchange(&threads.all_serve, side_by_side) &&
        side_by_side)
        tell_threads();
}

/* Returns whether the call may go on. If not, the broker answers it. */
static bool handle(const struct watch *watch, struct notification *seen)
{
    enum leeway leeway = tracing->gate % GATE_STEP;
    enum triage way = triage(&watch->traced, seen, leeway);

    if (way == TRIAGE_IGNORE)
        return true;
    seen->exe = seen->is_judged ? caller_exe(seen->caller) : NULL;
    seen->is_late = way == TRIAGE_PASS && is_of_a_flood(&watch->traced, seen);
    if (way == TRIAGE_PASS && report_passed(watch->number, seen, leeway))
        return true;
    if (seen->call->effect == CALL_CONNECTS && equal(seen->address, CAPSULE_SOCKET)) {
        report_caller(seen);
        return true;
    }
    named_identify(&seen->from, seen->caller);
    named_identify(&seen->to, seen->caller);
    report_held(watch->number, seen);
    return false;
}

bool watch_serve(struct watch *watch)
{
    struct seccomp_notif call = {0};

    if (ioctl(watch->listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return false;
    choose_wake_up(watch, (pid_t)call.pid);
    struct notification seen = {.caller = caller_take((pid_t)call.pid)};

    if (watch->traced.witness != WITNESS_PATHS && watch->traced.witness != WITNESS_ALL)
        caller_forget_program(seen.caller); /* no loader is seen */
    bool goes_on = !notification_read(&seen, &call) || handle(watch, &seen);

    caller_give_back(seen.caller);
    notification_free(&seen);
    /* If this fails, the call was interrupted or its process is gone, and nothing waits. */
    if (goes_on)
        ioctl(
            watch->listener, SECCOMP_IOCTL_NOTIF_SEND,
            &(struct seccomp_notif_resp){.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
    return true;
}

static bool has_ended(const struct watch *watch)
{
    struct pollfd listener = {.fd = watch->listener};
    return poll(&listener, 1, 0) > 0 && listener.revents & POLLHUP;
}

static void await_work(bool is_first)
{
    pthread_mutex_lock(&threads.lock);
    while (!threads.watch || !(is_first || threads.all_serve))
        pthread_cond_wait(&threads.changed, &threads.lock);
    pthread_mutex_unlock(&threads.lock);
}

static void *serve(void *argument UNUSED)
{
    bool is_first = threads.count++ == 0;

    sem_post(&threads.ready);
    await_work(is_first);
    while (watch_serve(threads.watch) || !has_ended(threads.watch))
        if (!is_first && !threads.all_serve)
            await_work(is_first);
    return NULL;
}

void threads_start(void)
{
    cpu_set_t usable;
    size_t count = sched_getaffinity(0, sizeof(usable), &usable) < 0
                       ? MAX_THREADS
                       : (size_t)MIN(CPU_COUNT(&usable), MAX_THREADS);
    pthread_attr_t attributes;
    pthread_t thread;

    sem_init(&threads.ready, 0, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    for (size_t i = 0; i < count; i++)
        if ((errno = pthread_create(&thread, &attributes, serve, NULL)))
            die("cannot start the tracer's threads: %s", strerror(errno));
    pthread_attr_destroy(&attributes);
    /* Until it runs our code, a thread makes calls that the filter would refuse. */
    for (size_t i = 0; i < count; i++)
        sem_wait(&threads.ready);
}

void threads_serve(struct watch *watch)
{
    threads.watch = watch;
    tell_threads();
}
