#include "broker/workers/tracer/way.h"

#include <fcntl.h>
#include <stdatomic.h>

#include "proto/path.h"

enum {
    NAMING_TAKES_MS = 1000 /* at most, for one that was held */
};

static struct {
    pthread_mutex_t lock;
    _Atomic uint64_t count;
    _Atomic pid_t pid; /* whose next call shows that it is over; 0 for several */
    int64_t until_ms;
} naming = {.lock = PTHREAD_MUTEX_INITIALIZER};

void way_begin_naming(pid_t pid)
{
    int64_t now_ms = clock_steady_ms();

    pthread_mutex_lock(&naming.lock);
    naming.pid = now_ms < naming.until_ms ? 0 : pid;
    naming.until_ms = now_ms + NAMING_TAKES_MS;
    naming.count++;
    pthread_mutex_unlock(&naming.lock);
}

void way_note_call(pid_t pid)
{
    if (naming.pid != pid)
        return;
    pthread_mutex_lock(&naming.lock);
    if (naming.pid == pid) {
        naming.pid = 0;
        naming.until_ms = 0;
    }
    pthread_mutex_unlock(&naming.lock);
}

struct way *way_of(const struct notification *seen)
{
    return &seen->caller->ways[seen->to.descriptor < 0];
}

static bool holds(const struct way *way, int descriptor, int64_t now_ms)
{
    return way->descriptor == descriptor && way->namings == naming.count && now_ms < way->until_ms;
}

/* Another program may have called chdir(), which is not watched: a signal would make a watched one
 * fail, and a shell would go on in the wrong folder. ripgrep never calls it. */
const char *way_known_start(struct caller *caller)
{
    const char *exe = caller_exe(caller); /* first: a new program starts afresh */
    const struct way *way = &caller->ways[1];

    return exe && equal(path_name(exe), "rg") && holds(way, AT_FDCWD, caller->now_ms) ? way->start
                                                                                      : NULL;
}

/* What is found from now on holds for a while, unless a naming is or comes under way. */
static void begin(struct way *way, const char *start, int descriptor)
{
    int64_t now_ms = clock_steady_ms();

    free(way->start);
    free(way->folder);
    *way =
        (struct way){.start = xstrdup(start), .folder = xstrdup(start), .descriptor = descriptor};
    pthread_mutex_lock(&naming.lock);
    way->until_ms = now_ms < naming.until_ms ? 0 : now_ms + REMEMBERS_MS;
    way->namings = naming.count;
    pthread_mutex_unlock(&naming.lock);
}

/* The kernel names a folder in a handed-out tree from that tree's root, so a name proves little. */
static bool starts_in_mounts(int root, struct named *named, const struct caller *caller)
{
    struct stat status;

    named_identify(named, caller);
    return named->folder && fstatat(root, named->folder + 1, &status, AT_EMPTY_PATH) == 0 &&
           status.st_ino == named->identity.st_ino && status.st_dev == named->identity.st_dev;
}

bool way_is_plain(int root, struct notification *seen, const char *path)
{
    struct way *known = way_of(seen);
    AUTO_FREE char *folder = path_parent(path);
    const char *start = seen->to.folder ? seen->to.folder : "/";
    bool is_plain = true;
    char target;

    if (!holds(known, seen->to.descriptor, seen->caller->now_ms) || !equal(known->start, start)) {
        begin(known, start, seen->to.descriptor);
        is_plain = !seen->to.folder || starts_in_mounts(root, &seen->to, seen->caller);
    } else if (equal(known->folder, folder)) {
        return true;
    }
    AUTO_FREE char *earlier = known->folder;

    known->folder = xstrdup(folder);
    known->reads_pass = false;
    for (; is_plain && *folder && !path_below(known->start, folder) && !path_below(earlier, folder);
         *strrchr(folder, '/') = '\0')
        is_plain =
            readlinkat(root, folder + 1, &target, 1) < 0 && (errno == EINVAL || errno == ENOENT);
    if (!is_plain)
        known->until_ms = 0;
    return is_plain;
}
