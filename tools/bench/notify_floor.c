/* The least that a witness can cost: runs a command, and for each watched call takes the
 * notification, reads a path and answers.
 *
 *   --threads     in a thread for each processor, and not in one that runs on the caller's
 *   --record DIR  also the least that the record and undo need. Unless a call names a whole path,
 *                 it asks which file is meant; and it appends each such open to the store in DIR */
#include <fcntl.h>
#include <limits.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "broker/record/store.h"
#include "capsule/watched.h"
#include "proto/filters.h"
#include "proto/wire.h"

#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)

enum {
    USUAL_PATH = 256,
    MAX_THREADS = 4,
    BATCH_MS = 50,
};

static int listener;
static struct store *store;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list unrecorded;

/* The link in /proc is held from call to call, which is the quickest way to read it. */
static const char *look_up(pid_t pid, int descriptor, const char *path)
{
    static _Thread_local struct {
        pid_t pid;
        int descriptor, held;
    } links[16];
    static _Thread_local char whole[PATH_MAX + USUAL_PATH + 1];
    size_t slot = (size_t)pid % (COUNT(links) / 2) * 2 + (descriptor < 0);

    if (links[slot].pid != pid || links[slot].descriptor != descriptor) {
        AUTO_FREE char *name = descriptor < 0 ? xformat("/proc/%d/cwd", pid)
                                              : xformat("/proc/%d/fd/%d", pid, descriptor);
        if (links[slot].pid)
            close_fd(&links[slot].held);
        links[slot].pid = pid;
        links[slot].descriptor = descriptor;
        links[slot].held = open_tree(AT_FDCWD, name, AT_SYMLINK_NOFOLLOW);
    }
    ssize_t length = readlinkat(links[slot].held, "", whole, PATH_MAX);
    if (length <= 0 || !*path)
        return NULL;
    stpcpy(stpcpy(whole + length, "/"), path);
    lstat(whole, &(struct stat){0});
    return whole;
}

static void read_path(const struct seccomp_notif *call)
{
    const struct watched_call *known = watched_call_find(call->data.nr);
    char path[USUAL_PATH + 1] = "";

    if (!known)
        return;
    if (known->path) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
        struct iovec remote = {(void *)(uintptr_t)call->data.args[known->path - 1], USUAL_PATH};
        process_vm_readv((pid_t)call->pid, &(struct iovec){path, USUAL_PATH}, 1, &remote, 1, 0);
    }
    if (!store || *path == '/' || known->effect == CALL_CONNECTS)
        return;
    const char *whole = look_up(
        (pid_t)call->pid, known->folder ? (int)call->data.args[known->folder - 1] : AT_FDCWD, path);

    pthread_mutex_lock(&lock);
    if (whole && known->effect == CALL_OPENS)
        list_add(&unrecorded, whole);
    pthread_mutex_unlock(&lock);
}

static void *record(void *argument UNUSED)
{
    for (struct fault fault; usleep(BATCH_MS * 1000) == 0;) {
        pthread_mutex_lock(&lock);
        AUTO_LIST struct list paths = unrecorded;
        unrecorded = (struct list){0};
        pthread_mutex_unlock(&lock);

        AUTO_FREE Portero__Record *records = xreallocarray(NULL, paths.count, sizeof(*records));
        AUTO_FREE Portero__Record **each = xcalloc(paths.count, sizeof(Portero__Record *));
        for (size_t i = 0; i < paths.count; i++) {
            portero__record__init(each[i] = &records[i]);
            records[i].kind = PORTERO__RECORD__KIND__ATTEMPT;
            records[i].time_ns = clock_wall_ns();
            records[i].run = "0123456789abcdef";
            records[i].tool = wire_bytes("fs.read");
            records[i].arg = records[i].target = wire_bytes(paths.items[i]);
        }
        if (paths.count && store_append(store, each, paths.count, NULL, 0, &fault) < 0)
            die("%s", fault.text);
    }
    return NULL;
}

static void start_thread(void *(*function)(void *))
{
    if ((errno = pthread_create(&(pthread_t){0}, NULL, function, NULL)))
        die("cannot start a thread: %s", strerror(errno));
}

static void *answer(void *argument UNUSED)
{
    for (;;) {
        struct seccomp_notif call = {0};

        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
            continue;
        read_path(&call);
        ioctl(
            listener, SECCOMP_IOCTL_NOTIF_SEND,
            &(struct seccomp_notif_resp){.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
    }
    return NULL;
}

/* Whatever opens a file comes before the filter. */
int main(int argc UNUSED, char **argv)
{
    long processors = MIN(sysconf(_SC_NPROCESSORS_ONLN), MAX_THREADS), threads = 1;
    char **command = argv + 1;
    struct fault fault;
    int status;

    if (*command && equal(*command, "--threads")) {
        threads = processors;
        command++;
    }
    if (*command && equal(*command, "--record") && command[1]) {
        if (!(store = store_open(command[1], &fault)))
            die("%s", fault.text);
        command += 2;
    }
    if (!*command)
        die("usage: notify-floor [--threads] [--record DIR] CMD...");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        (listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                 SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter_witness)) < 0)
        die("cannot install the filter: %s", strerror(errno));
    ioctl(listener, NOTIF_SET_FLAGS, threads == 1); /* which needs Linux 6.6 */
    pid_t child = fork();
    if (child == 0)
        execvp(*command, command);
    while (child > 0 && threads-- > 0)
        start_thread(answer);
    if (child > 0 && store)
        start_thread(record);
    if (child <= 0 || waitpid(child, &status, 0) < 0)
        die("cannot run %s: %s", *command, strerror(errno));
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}
