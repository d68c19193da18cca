/* The two threads share only the two queues here, backup_has(), and the grant, which never changes.
 * A job belongs to whichever thread took it last. */
#include "broker/observe/witness/tracer.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include "broker/observe/backup.h"
#include "proto/lockdown.h"
#include "proto/path.h"
#include "proto/places.h"

/* From Linux 6.6: the tracer runs on the waiting program's CPU, which halves the round trip. */
#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)

enum {
    SYNC_WAKE_UP = 1,
    USUAL_PATH = 256,
    MAX_WAITING = 512, /* notifications; further ones stay with the kernel */
    PAUSE_MS = 5,
    USUAL_DESCRIPTORS = 2048,
};

struct job {
    STAILQ_ENTRY(job) link;
    enum {
        JOB_WATCH,
        JOB_UNWATCH,
        JOB_IDENTIFY,
        JOB_NOTIFY
    } kind;
    int listener;
    const struct grant *grant;
    pid_t pid;
    void (*notify)(void *context, struct notification *notification);
    void (*identified)(void *context, char *exe);
    void *context, *result;
    bool can_wait; /* for the next job that cannot */
};

STAILQ_HEAD(jobs, job);

static struct queue {
    pthread_mutex_t lock;
    struct jobs jobs;
    _Atomic size_t length;
    bool rung;
    int bell[2]; /* a pipe, written to once for all that is in the queue */
} orders = {.lock = PTHREAD_MUTEX_INITIALIZER, .jobs = STAILQ_HEAD_INITIALIZER(orders.jobs)},
  reports = {.lock = PTHREAD_MUTEX_INITIALIZER, .jobs = STAILQ_HEAD_INITIALIZER(reports.jobs)};

static void post(struct queue *queue, struct job job)
{
    struct job *posted = xcalloc(1, sizeof(job));

    *posted = job;
    pthread_mutex_lock(&queue->lock);
    STAILQ_INSERT_TAIL(&queue->jobs, posted, link);
    bool rings = (++queue->length >= MAX_WAITING / 2 || !job.can_wait) && !queue->rung;
    queue->rung |= rings;
    pthread_mutex_unlock(&queue->lock);
    if (rings && write(queue->bell[1], "", 1) < 0 && errno != EAGAIN)
        die("cannot wake a thread: %s", strerror(errno));
}

static void serve(struct queue *queue, void (*handle)(const struct job *job))
{
    struct jobs taken = STAILQ_HEAD_INITIALIZER(taken);
    char rings[64];

    if (read(queue->bell[0], rings, sizeof(rings)) < 0)
        return;
    pthread_mutex_lock(&queue->lock);
    STAILQ_CONCAT(&taken, &queue->jobs);
    queue->length = 0;
    queue->rung = false;
    pthread_mutex_unlock(&queue->lock);
    while (!STAILQ_EMPTY(&taken)) {
        AUTO_FREE struct job *job = STAILQ_FIRST(&taken);
        STAILQ_REMOVE_HEAD(&taken, link);
        handle(job);
    }
}

/* From here to trace(), the tracer's side. watched[0] is its bell, and watches[i] is the job behind
 * watched[i]. */
static struct pollfd *watched;
static struct job *watches;
static size_t watch_count;

static char *follow(pid_t pid, const char *name, struct stat *identity)
{
    char link[64], target[PATH_MAX];

    snprintf(link, sizeof(link), "/proc/%d/%s", pid, name);
    ssize_t length = readlink(link, target, sizeof(target));
    if (identity && stat(link, identity) < 0)
        length = -1;
    return length > 0 && target[0] == '/' ? xstrndup(target, (size_t)length) : NULL;
}

static size_t read_memory(pid_t pid, uint64_t address, void *into, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
    struct iovec remote = {(void *)(uintptr_t)address, size};
    ssize_t got = process_vm_readv(pid, &(struct iovec){into, size}, 1, &remote, 1, 0);

    return got < 0 ? 0 : (size_t)got;
}

/* The descriptor that a path such as /dev/fd/3 leads through, or -1. */
static int descriptor_in(const char *path, int *length)
{
    unsigned fd;

    *length = (int)strlen(path);
    if (equal(path, "/dev/stdout") || equal(path, "/dev/stderr"))
        return ends_with(path, "out") ? STDOUT_FILENO : STDERR_FILENO;
    /* NOLINTNEXTLINE(cert-err34-c): four digits cannot overflow */
    if (sscanf(path, "/proc/self/fd/%4u%n", &fd, length) == 1 ||
        sscanf(path, "/dev/fd/%4u%n", &fd, length) == 1) /* NOLINT(cert-err34-c) */
        return (int)fd;
    return -1;
}

/* Arguments are counted from 1, as in struct watched_call. */
static struct named read_named(const struct seccomp_notif *call, unsigned folder_at,
                               unsigned path_at)
{
    struct named named = {0};
    pid_t pid = (pid_t)call->pid;
    int folder = folder_at ? (int)call->data.args[folder_at - 1] : AT_FDCWD;
    char path[PATH_MAX], name[32] = "cwd";
    size_t got = path_at ? read_memory(pid, call->data.args[path_at - 1], path, USUAL_PATH) : 1;

    if (!path_at)
        *path = '\0';
    if (got == USUAL_PATH && !memchr(path, 0, got))
        got = read_memory(pid, call->data.args[path_at - 1], path, PATH_MAX);
    if (!memchr(path, 0, got))
        return named;
    named.path = xstrdup(path);
    named.at_descriptor = folder != AT_FDCWD;
    if (*path == '/' && (folder = descriptor_in(path, &named.skipped)) < 0)
        return named;
    if (folder != AT_FDCWD)
        snprintf(name, sizeof(name), "fd/%d", folder);
    named.folder = follow(pid, name, &named.identity);
    return named;
}

/* Most of what programs open is their own files, and that must cost next to nothing. */
static bool reads_system_file(const struct notification *seen, const struct grant *grant)
{
    const char *path = seen->to.path;
    bool reads =
        seen->call->effect == CALL_LOOKS ||
        (seen->call->effect == CALL_OPENS && !(seen->flags & (O_ACCMODE | O_CREAT | O_TRUNC)));

    return reads && path && (place_is_system(path) || starts_with(path, "/proc/")) &&
           !strstr(path, "/..") && !grant_root_of(grant, path);
}

/* The rest come by the thousand from `rm -r` and `chmod -R`, and would flood the record. */
static bool is_judged(const struct notification *seen, const struct grant *grant)
{
    enum call_effect effect = seen->call->effect;

    return effect != CALL_ALTERS && grant->witness != WITNESS_OFF &&
           (grant->witness == WITNESS_ALL || !seen->to.at_descriptor ||
            (effect == CALL_OPENS ? seen->flags & O_CREAT : effect != CALL_REMOVES));
}

/* The path of a call that need not wake the loop, or NULL: it changes one name that is kept
 * already, and follows no link to it. */
static char *passes_as(const struct notification *seen)
{
    const struct named *to = &seen->to;
    bool is_simple =
        !seen->is_judged && to->folder &&
        (seen->call->effect == CALL_REMOVES
             ? !strchr(to->path, '/')
             : seen->call->change == TOUCH(ALTER) && !*to->path && to->identity.st_nlink == 1);
    AUTO_FREE char *path = is_simple ? path_clean(path_join(to->folder, to->path)) : NULL;

    return path && backup_has(path) ? take_pointer(&path) : NULL;
}

static void take_notification(struct job watch)
{
    struct seccomp_notif call = {0};

    if (ioctl(watch.listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    const struct watched_call *known = watched_call_find(call.data.nr);
    struct notification *seen = xcalloc(1, sizeof(*seen));
    size_t size = (socklen_t)call.data.args[2];

    *seen = (struct notification){.id = call.id, .pid = (pid_t)call.pid, .call = known};
    if (call.data.nr == SCMP_SYS(bind)) {
        read_memory(seen->pid, call.data.args[1], &seen->address, sizeof(sa_family_t));
        call.data.args[1] += offsetof(struct sockaddr_un, sun_path);
        known = seen->address.storage.ss_family == AF_UNIX ? known : NULL;
    }
    if (known && known->effect == CALL_CONNECTS) {
        read_memory(seen->pid, call.data.args[1], &seen->address,
                    size < sizeof(struct sockaddr_un) ? size : sizeof(struct sockaddr_un));
    } else if (known) {
        seen->flags = known->flags ? call.data.args[known->flags - 1] : 0;
        seen->mode = call.data.args[known->flags];
        seen->to = read_named(&call, known->folder, known->path);
        if (known->from_path)
            seen->from = read_named(&call, known->from_folder, known->from_path);
    }
    if (!known || reads_system_file(seen, watch.grant)) {
        notification_answer(watch.listener, call.id, 0);
        notification_free(seen);
        return;
    }
    seen->is_judged = is_judged(seen, watch.grant);
    seen->exe = seen->is_judged ? follow(seen->pid, "exe", NULL) : NULL;
    if ((watch.can_wait = (seen->passed = passes_as(seen)))) {
        seen->passed_ns = clock_wall_ns();
        notification_answer(watch.listener, call.id, 0);
    }
    watch.kind = JOB_NOTIFY;
    watch.result = seen;
    post(&reports, watch);
}

static void add_watch(int fd, struct job job)
{
    watched = xreallocarray(watched, watch_count + 1, sizeof(*watched));
    watches = xreallocarray(watches, watch_count + 1, sizeof(*watches));
    watched[watch_count] = (struct pollfd){.fd = fd, .events = POLLIN};
    watches[watch_count++] = job;
}

static void obey(const struct job *order)
{
    struct job report = *order;

    if (order->kind == JOB_WATCH) {
        ioctl(order->listener, NOTIF_SET_FLAGS, SYNC_WAKE_UP);
        add_watch(order->listener, *order);
        return;
    }
    if (order->kind == JOB_IDENTIFY)
        report.result = follow(order->pid, "exe", NULL);
    for (size_t i = 1; order->kind == JOB_UNWATCH && i < watch_count; i++) {
        if (watches[i].listener != order->listener)
            continue;
        report = watches[i];
        watched[i] = watched[--watch_count];
        watches[i] = watches[watch_count];
    }
    post(&reports, report);
}

static void *trace(void *argument UNUSED)
{
    static const int allowed[] = {SCMP_SYS(process_vm_readv), SCMP_SYS(readlink),
                                  SCMP_SYS(readlinkat), SCMP_SYS(newfstatat)};

    rights_of_tracer();
    lockdown_syscalls(allowed, COUNT(allowed));
    add_watch(orders.bell[0], (struct job){0});
    for (;;) {
        size_t count = reports.length < MAX_WAITING ? watch_count : 1;
        if (poll(watched, count, count < watch_count ? PAUSE_MS : -1) <= 0)
            continue;
        for (size_t i = 1; i < count; i++)
            if (watched[i].revents & POLLIN)
                take_notification(watches[i]);
            else if (watched[i].revents & POLLHUP) /* POLLERR only says that a signal came */
                watched[i].fd = -1;
        if (watched[0].revents)
            serve(&orders, obey);
    }
    return NULL;
}

static void deliver(const struct job *report)
{
    if (report->kind == JOB_IDENTIFY)
        report->identified(report->context, report->result);
    else
        report->notify(report->context, report->result);
}

static struct event *listening, *resuming;

static void on_resume(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    event_add(listening, NULL);
}

/* While the store is behind, programs wait, so that no record has to be dropped. */
static void on_reports(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    if (journal_is_congested()) {
        event_del(listening);
        run_set_timer(resuming, PAUSE_MS);
    } else {
        serve(&reports, deliver);
    }
}

void tracer_start(void)
{
    pthread_t thread;
    sigset_t all, saved;

    if (pipe2(orders.bell, O_CLOEXEC | O_NONBLOCK) < 0 ||
        pipe2(reports.bell, O_CLOEXEC | O_NONBLOCK) < 0)
        die("cannot make a pipe: %s", strerror(errno));
    listening = run_watch(reports.bell[0], EV_READ | EV_PERSIST, on_reports, NULL, 0);
    resuming = run_watch(-1, 0, on_resume, NULL, 0);
    /* Growing a table of descriptors that two threads share takes milliseconds. */
    AUTO_CLOSE UNUSED int high = fcntl(orders.bell[0], F_DUPFD_CLOEXEC, USUAL_DESCRIPTORS - 1);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    if ((errno = pthread_create(&thread, NULL, trace, NULL)))
        die("cannot start a thread: %s", strerror(errno));
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

void tracer_watch(int listener, const struct grant *grant,
                  void (*notify)(void *context, struct notification *notification), void *context)
{
    post(&orders, (struct job){.kind = JOB_WATCH,
                               .listener = listener,
                               .grant = grant,
                               .notify = notify,
                               .context = context});
}

void tracer_unwatch(int listener)
{
    post(&orders, (struct job){.kind = JOB_UNWATCH, .listener = listener});
}

void tracer_identify(pid_t pid, void (*done)(void *context, char *exe), void *context)
{
    post(&orders,
         (struct job){.kind = JOB_IDENTIFY, .pid = pid, .identified = done, .context = context});
}

/* If this fails, the call was interrupted or its process is gone, and nothing waits. */
void notification_answer(int listener, uint64_t id, int error)
{
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){.id = id,
                                       .error = error > 0 ? -error : 0,
                                       .flags = error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

void notification_free(struct notification *notification)
{
    free(notification->exe);
    free(notification->passed);
    free(notification->from.path);
    free(notification->from.folder);
    free(notification->to.path);
    free(notification->to.folder);
    free(notification);
}
