#include "tools/run/changes.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "proto/path.h"
#include "proto/places.h"
#include "proto/spawn.h"
#include "proto/text.h"
#include "proto/wire.h"
#include "tools/sets.h"

void run_changes_begin(struct run_changes *changes, const char *cwd)
{
    static const char *const bounds[] = {"PORTERO_UNDO_MIB", "PORTERO_UNDO_DAYS"};
    AUTO_FREE char *index = path_join(cwd, ".git/index");

    for (size_t i = 0; i < COUNT(bounds); i++) {
        const char *value = getenv(bounds[i]);
        if (value && *value && !text_to_number(value, UINT32_MAX, &(uint64_t){0}))
            die("%s must be a whole number, and is \"%s\"", bounds[i], value);
    }
    *changes = (struct run_changes){.git_index = open(index, O_PATH | O_NOFOLLOW | O_CLOEXEC)};
}

/* A named stage's folder is not called after its run. */
static char *find_id(int all, const char *run)
{
    AUTO_LIST struct list pending = {0};

    if (all >= 0 && faccessat(all, run, F_OK, 0) == 0)
        return xstrdup(run);
    sets_names(all, CHANGES_PENDING, &pending);
    for (size_t i = 0; i < pending.count; i++) {
        if (!starts_with(pending.items[i], CHANGES_STAGE_PREFIX))
            continue;
        AUTO_FREE char *name = path_join(pending.items[i], "source");
        AUTO_MESSAGE ChangeSource *source =
            sets_read(all, name, &portero__change_source__descriptor);
        if (source && equal(source->run, run))
            return xstrdup(pending.items[i]);
    }
    return NULL;
}

bool run_changes_finish(struct run_changes *changes, const char *run, bool quiet)
{
    AUTO_CLOSE int all = sets_open();
    int status = -1;

    if (!run || !(changes->id = find_id(all, run)))
        return true;
    AUTO_FREE char *path = place_role("changes");
    pid_t child = spawn(
        &(struct spawn){.path = path,
                        .argv = (char *[]){path, "finish", changes->id, quiet ? "quiet" : "", NULL},
                        .environment = environ,
                        .fds = {-1, -1, STDERR_FILENO, [SETS_GIT_INDEX_FD] = changes->git_index},
                        .fd_count = SETS_GIT_INDEX_FD + 1});
    if (child < 0)
        complain("cannot start %s: %s", path, strerror(errno));
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0;
}

static bool is_waiting(const char *id)
{
    AUTO_CLOSE int all = sets_open();
    AUTO_FREE char *name = path_join(id, SET_HEAD_FILE);
    AUTO_MESSAGE Portero__ChangeHead *head =
        sets_read(all, name, &portero__change_head__descriptor);

    return head && head->waiting;
}

/* By exec, which also ends the thread that is still reading the terminal for the capsule. */
void run_changes_exit(const struct run_changes *changes, int status, bool quiet)
{
    sigset_t none;

    if (!changes->id || quiet || !isatty(STDOUT_FILENO) || !isatty(STDERR_FILENO) ||
        tcgetpgrp(STDIN_FILENO) != getpgrp() || status == 128 + SIGTERM || !is_waiting(changes->id))
        _exit(status);
    AUTO_FREE char *path = place_role("changes");
    AUTO_FREE char *number = xformat("%d", status);
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    execv(path, (char *[]){path, "review", changes->id, number, NULL});
    complain("cannot start %s: %s", path, strerror(errno));
    _exit(status);
}
