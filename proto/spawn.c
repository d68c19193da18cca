#include "proto/spawn.h"

#include <fcntl.h>
#include <signal.h>

static bool place_fds(const struct spawn *how)
{
    int moved[SPAWN_MAX_FDS];

    /* Out of the way first, so that placing one cannot overwrite another. */
    for (size_t i = 0; i < how->fd_count; i++) {
        int fd = how->fds[i] >= 0 ? how->fds[i] : open("/dev/null", O_RDWR | O_CLOEXEC);
        if (fd < 0 || (moved[i] = fcntl(fd, F_DUPFD_CLOEXEC, SPAWN_MAX_FDS)) < 0)
            return false;
    }
    for (size_t i = 0; i < how->fd_count; i++)
        if (dup2(moved[i], (int)i) < 0)
            return false;
    return close_range((unsigned)how->fd_count, ~0U, CLOSE_RANGE_CLOEXEC) == 0;
}

static _Noreturn void become(const struct spawn *how)
{
    sigset_t none;

    sigemptyset(&none);
    if ((how->own_session && setsid() < 0) || (how->before_exec && !how->before_exec(how->context)))
        die("cannot prepare %s: %s", how->path, strerror(errno));
    if (!place_fds(how))
        die("cannot close descriptors for %s (Linux 5.15 is needed): %s", how->path,
            strerror(errno));
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execve(how->path, how->argv, how->environment ? how->environment : (char *[]){NULL});
    die("cannot run %s: %s", how->path, strerror(errno));
}

pid_t spawn(const struct spawn *how)
{
    /* NOLINTBEGIN(clang-analyzer-*fork): the child changes nothing that its parent reads */
    pid_t child = how->by_vfork ? vfork() : fork();

    if (child == 0)
        become(how);
    /* NOLINTEND(clang-analyzer-*fork) */
    return child;
}
