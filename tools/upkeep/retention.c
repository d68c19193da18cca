/* The settings say what to erase, so they count only if they are this user's or root's. Capsules
 * are kept from their folder, and not from a second name elsewhere, so they may have none. The last
 * prune's output is kept in a file, whose time says when the next is due. */
#include "tools/upkeep/retention.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "proto/io.h"
#include "proto/path.h"
#include "proto/spawn.h"
#include "proto/surroundings.h"

#define LOG_FILE "retention.log" /* in the state folder */

static char *settings_path(void)
{
    const char *home = getenv("HOME");
    return path_join(home && *home == '/' ? home : "/nonexistent", SETTINGS_FILE);
}

int retention_load(struct retention *retention, struct fault *fault)
{
    AUTO_FREE char *path = settings_path();
    AUTO_BUF struct buf text = BUF(64 * KIB);
    struct stat status;

    if (lstat(path, &status) < 0 || read_file(AT_FDCWD, path, &text) < 0)
        return fail_errno(fault, "cannot read %s", path);
    if (S_ISLNK(status.st_mode) || status.st_nlink > 1)
        return fail(fault,
                    "%s is a link, and an agent that writes its other name could have the record "
                    "erased; put a copy in its place",
                    path);
    if ((status.st_uid && status.st_uid != geteuid()) || status.st_mode & S_IWOTH)
        return fail(fault, "%s must belong to you or to root, and not be writable by everyone",
                    path);
    AUTO_DOCUMENT json_t *document = document_load(text.data, text.length, path, fault);
    struct field top = {.value = document, .key = path, .fault = fault};
    return !document || field_check_keys(&top, "retention") < 0 ? -1
                                                                : retention_read(&top, retention);
}

/* A time in the future means that a clock was wrong. */
static bool is_due(const char *log_path, const struct stat *settings)
{
    struct stat log;
    time_t now = time(NULL);

    return stat(log_path, &log) < 0 || log.st_mtime > now + 1 ||
           now - log.st_mtime >= RETENTION_EVERY_S ||
           (settings->st_ctime <= now &&
            (settings->st_ctime != log.st_mtime ? settings->st_ctime > log.st_mtime
                                                : settings->st_ctim.tv_nsec > log.st_mtim.tv_nsec));
}

static int start_prune(const char *state, const char *log_path, struct fault *fault)
{
    AUTO_FREE char *home = xformat("PORTERO_HOME=%s", state);
    AUTO_BUF struct buf said = BUF(64 * KIB);
    AUTO_LIST struct list argv = {0};
    struct retention retention;

    if (retention_load(&retention, fault) < 0)
        return -1;
    AUTO_CLOSE int log = open(log_path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (log < 0)
        return errno == ENOENT ? 0 : fail_errno(fault, "cannot write %s", log_path);
    if (flock(log, LOCK_EX | LOCK_NB) < 0) /* which the last one holds until it ends */
        return 0;
    read_all(log, &said);
    const char *failure = strstr(buf_text(&said), "portero: ");
    if (failure) {
        failure += strlen("portero: ");
        complain("the last automatic prune failed: %.*s", (int)strcspn(failure, "\n"), failure);
    }
    retention_command(retention, &argv);
    if (ftruncate(log, 0) < 0 || futimens(log, NULL) < 0 ||
        (argv.count && spawn(&(struct spawn){.path = argv.items[0],
                                             .argv = argv.items,
                                             .environment = (char *[]){home, NULL},
                                             .fds = {-1, log, log},
                                             .fd_count = 3,
                                             .own_session = true}) < 0))
        return fail_errno(fault, "cannot start `portero prune`");
    return 0;
}

void retention_after_run(void)
{
    AUTO_FREE char *path = settings_path();
    struct stat settings;
    struct fault fault;

    if (stat(path, &settings) < 0)
        return;
    AUTO_FREE char *state = place_state(&fault);
    AUTO_FREE char *log_path = state ? path_join(state, LOG_FILE) : NULL;
    if (log_path && is_due(log_path, &settings) && start_prune(state, log_path, &fault) < 0)
        complain("retention was not applied: %s", fault.text);
}
