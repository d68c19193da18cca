#include "broker/launcher/locked.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static int open_root(void)
{
    return open("/", O_PATH | O_CLOEXEC);
}

static int open_own_namespace(void *result)
{
    *(int *)result = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    return 0;
}

/* A copy of the current mount namespace that belongs to a new user namespace. */
static int make_foreign_namespace(void)
{
    static _Alignas(16) char stack[32 * 1024];
    int namespace = -1;
    pid_t child = clone(
        open_own_namespace, stack + sizeof(stack),
        CLONE_NEWUSER | CLONE_NEWNS | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, &namespace);

    if (child > 0)
        waitpid(child, NULL, 0);
    return namespace;
}

/* Enters a locked copy of a namespace that belongs to another user namespace. */
static int enter_locked_copy(struct mounts *mounts, int foreign)
{
    mounts_enter(mounts, foreign);
    mounts->current = -1;
    return unshare(CLONE_NEWNS);
}

int locked_tree_new(struct mounts *mounts, int tree, int *namespace)
{
    AUTO_CLOSE int own = -1, root = -1;

    mounts_enter(mounts, mounts->host);
    AUTO_CLOSE int foreign = make_foreign_namespace();
    if (foreign < 0)
        return -1;
    mounts_enter(mounts, foreign);
    AUTO_CLOSE int top = open_root();
    /* This process keeps the host's root, and so its /proc, until it enters a namespace anew. */
    if (top >= 0 && mount_attach(tree, top) == 0 && enter_locked_copy(mounts, foreign) == 0)
        open_own_namespace(&own);
    if (own >= 0) {
        mounts_enter(mounts, own);
        root = open_root();
    }
    mounts_leave(mounts);
    if (root >= 0)
        *namespace = take_fd(&own);
    return take_fd(&root);
}

int locked_replace_root(struct mounts *mounts, int namespace, int root)
{
    AUTO_CLOSE int top = enter_locked_copy(mounts, namespace) < 0 ? -1 : open_root();
    AUTO_CLOSE int copy = top < 0 ? -1 : mount_clone(top, false);

    if (copy < 0)
        return -1;
    mounts_enter(mounts, namespace);
    /* pivot_root(".", ".") leaves the old root on top of the new one, where "." unmounts it. */
    if (mount_attach(copy, root) < 0 || fchdir(copy) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
        umount2(".", MNT_DETACH) < 0)
        return -1;
    return take_fd(&copy);
}
