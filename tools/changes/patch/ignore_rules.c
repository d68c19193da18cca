/* The rules are an agent's. libgit2 opens them by name, so this process can read files, but it can
 * write none, start nothing, and say no more than a number for each path. */
#include "tools/changes/patch/ignore_rules.h"

#include <fcntl.h>
#include <git2.h>
#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>

#include "proto/lockdown.h"

static const int allowed_calls[] = {
    SCMP_SYS(openat),     SCMP_SYS(newfstatat), SCMP_SYS(statx),   SCMP_SYS(access),
    SCMP_SYS(faccessat),  SCMP_SYS(faccessat2), SCMP_SYS(getcwd),  SCMP_SYS(readlink),
    SCMP_SYS(readlinkat), SCMP_SYS(getuid),     SCMP_SYS(geteuid),
};

static void lockdown_to_reading(void)
{
    static const scmp_datum_t writing[] = {O_WRONLY, O_RDWR, O_CREAT, O_TRUNC};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    bool failed = !filter;

    for (size_t i = 0; i < COUNT(writing) && !failed; i++)
        failed = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EROFS), SCMP_SYS(openat), 1,
                                  SCMP_A2(SCMP_CMP_MASKED_EQ, writing[i], writing[i])) < 0;
    if (failed || seccomp_load(filter) < 0)
        die("cannot install the system call filter");
    seccomp_release(filter);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
}

static bool matches(git_repository *repository, const char *relative)
{
    int found = 0;
    return git_ignore_path_is_ignored(&found, repository, relative) == 0 && found;
}

/* Naming the folder spares a question for each file in node_modules. */
static size_t ignored_prefix(git_repository *repository, const char *path)
{
    const char *top = git_repository_workdir(repository);
    const char *relative = top && starts_with(path, top) ? path + strlen(top) : NULL;

    if (!relative || !matches(repository, relative))
        return 0;
    for (const char *slash = relative; (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *folder = xstrndup(relative, (size_t)(slash + 1 - relative));
        if (matches(repository, folder))
            return (size_t)(slash - path);
    }
    return strlen(path);
}

void ignore_rules_serve(int socket, const char *folder)
{
    git_repository *repository = NULL;
    char path[PATH_MAX];

    /* Or it would wait at a FIFO for good, if its parent were killed. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return;
    lockdown_to_reading();
    if (git_repository_open_ext(&repository, folder, 0, NULL) < 0)
        return;
    for (ssize_t length; (length = read(socket, path, sizeof(path))) > 0;) {
        uint32_t prefix = 0;
        if ((size_t)length < sizeof(path)) {
            path[length] = '\0';
            prefix = (uint32_t)ignored_prefix(repository, path);
        }
        if (write(socket, &prefix, sizeof(prefix)) < 0)
            return;
    }
}
