/* The least that a witness can cost: runs a command, and for each watched call takes the
 * notification, reads a path and answers. With --sync, it does so on the caller's CPU. */
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "proto/base.h"
#include "proto/filters.h"

#define NOTIF_SET_FLAGS SECCOMP_IOW(4, uint64_t)

static int listener;

static void *answer(void *argument UNUSED)
{
    for (;;) {
        struct seccomp_notif call = {0};
        char path[256];

        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
            continue;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process */
        struct iovec remote = {(void *)(uintptr_t)call.data.args[1], sizeof(path)};
        process_vm_readv((pid_t)call.pid, &(struct iovec){path, sizeof(path)}, 1, &remote, 1, 0);
        ioctl(
            listener, SECCOMP_IOCTL_NOTIF_SEND,
            &(struct seccomp_notif_resp){.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
    }
    return NULL;
}

int main(int argc, char **argv)
{
    bool syncs = argc > 1 && equal(argv[1], "--sync");
    char **command = argv + 1 + syncs;
    pthread_t thread;
    int status;

    if (!*command)
        die("usage: notify-floor [--sync] CMD...");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        (listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                 SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter_witness)) < 0)
        die("cannot install the filter: %s", strerror(errno));
    ioctl(listener, NOTIF_SET_FLAGS, syncs); /* which needs Linux 6.6 */
    pid_t child = fork();
    if (child == 0)
        execvp(*command, command);
    if (child <= 0 || (errno = pthread_create(&thread, NULL, answer, NULL)) ||
        waitpid(child, &status, 0) < 0)
        die("cannot run %s: %s", *command, strerror(errno));
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}
