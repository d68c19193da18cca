#include "broker/workers/tracer/triage.h"

#include <fcntl.h>

#include "broker/policy/decide.h"
#include "broker/shared/file_version.h"
#include "proto/path.h"
#include "proto/places.h"

enum {
    CHECK_HOLDS_MS = 20,         /* only the host can change a folder unseen */
    NAMING_TAKES_MS = 1000,      /* at most, for a link or a rename that was held */
    FLOOD_READS = 256,           /* in a second, by one program */
    FRESH_NS = 20 * 1000 * 1000, /* a ctime this near may stay as it is at the next change */
};

/* For each caller, the folder that it last used, which has no link on the way. */
static struct checked {
    pid_t pid;
    int64_t until_ms;
    char *folder;
    char *start; /* with `descriptor`, where its path began: a handed-out tree has like names */
    int descriptor;
} checked[CALLERS];

/* A link or a rename may change the way to any folder, and does so only after it is answered. */
static struct naming {
    pid_t pid; /* whose next call shows that it is over; 0 for several */
    int64_t until_ms;
} naming;

static void begin_naming(pid_t pid)
{
    int64_t now_ms = clock_steady_ms();

    naming = (struct naming){now_ms < naming.until_ms ? 0 : pid, now_ms + NAMING_TAKES_MS};
    for (size_t i = 0; i < CALLERS; i++)
        checked[i].until_ms = 0;
}

/* Most of what programs open is their own files, and that must cost next to nothing. */
static bool is_system_file(const struct grant *grant, const char *asked)
{
    AUTO_FREE char *path = path_clean(xstrdup(asked));

    return (starts_with(asked, "/proc/") ? !strstr(asked, "/..")
                                         : place_is_system(asked) && place_is_system(path)) &&
           !grant_root_of(grant, path);
}

/* The kernel names a folder in a handed-out tree from that tree's root, so a name proves little. */
static bool starts_in_mounts(int root, struct named *named, pid_t pid)
{
    struct stat status;

    named_identify(named, pid);
    return named->folder && fstatat(root, named->folder + 1, &status, AT_EMPTY_PATH) == 0 &&
           status.st_ino == named->identity.st_ino && status.st_dev == named->identity.st_dev;
}

/* Whether the capsule's own mounts lead to the path's folder, with no link on the way. */
static bool has_plain_way(int root, struct notification *seen, const char *path)
{
    struct checked *last = &checked[seen->pid % CALLERS];
    AUTO_FREE char *way = path_parent(path);
    const char *start = seen->to.folder ? seen->to.folder : "/";
    int64_t now_ms = clock_steady_ms();
    char target;

    if (last->pid == seen->pid && now_ms < last->until_ms && equal(last->folder, way) &&
        last->descriptor == seen->to.descriptor && equal(last->start, start))
        return true;
    if (seen->to.folder && !starts_in_mounts(root, &seen->to, seen->pid))
        return false;
    free(last->folder);
    free(last->start);
    *last = (struct checked){seen->pid, 0, xstrdup(way), xstrdup(start), seen->to.descriptor};
    for (; *way && !path_below(start, way); *strrchr(way, '/') = '\0')
        if (readlinkat(root, way + 1, &target, 1) >= 0 || (errno != EINVAL && errno != ENOENT))
            return false;
    if (now_ms >= naming.until_ms)
        last->until_ms = now_ms + CHECK_HOLDS_MS;
    return true;
}

/* Fills in `at`, for a path that means what it spells. */
static bool resolve_plainly(int root, struct notification *seen)
{
    const struct named *to = &seen->to;
    struct found *at = &seen->at;
    const char *rest = to->path;

    while (starts_with(rest, "../"))
        rest += strlen("../");
    if (to->skipped || (*to->path != '/' && !to->folder) || strstr(rest, "/.."))
        return false;
    at->path = path_clean(path_absolute(to->path, to->folder, NULL));
    if (!has_plain_way(root, seen, at->path))
        return false;
    at->error = fstatat(root, at->path + 1, &at->status, AT_SYMLINK_NOFOLLOW) < 0 ? errno : 0;
    return at->error ? at->error == ENOENT : !S_ISLNK(at->status.st_mode);
}

/* Git's removal of a folder by its path may need the launcher. */
static bool may_change(const struct grant *grant, const struct notification *seen, bool reads_wait)
{
    static char *made; /* the latest new name, of which the backup may not have heard yet */
    const struct found *at = &seen->at;
    TouchKind kind = seen->call->change;

    if (!at->error && (reads_wait || (seen->is_judged && !S_ISREG(at->status.st_mode))))
        return false;
    if (at->error && kind <= TOUCH(OPEN)) {
        free(made);
        made = xstrdup(at->path);
    }
    return grant->stage || needs_no_backup(at->path, at->error ? NULL : &at->status, kind,
                                           made && equal(made, at->path));
}

/* The rest come by the thousand from `rm -r` and `chmod -R`, and would flood the record. */
static bool is_judged(enum witness_mode witness, const struct notification *seen)
{
    return seen->call->effect != CALL_ALTERS && witness != WITNESS_OFF &&
           (witness == WITNESS_ALL || seen->use != USE_REMOVE || seen->to.descriptor < 0);
}

/* Whether the broker must hear that a program starts. */
static bool start_matters(pid_t pid)
{
    AUTO_FREE char *exe = process_exe(pid);
    return exe_is_git(exe) || exe_looks_first(exe);
}

static enum triage triage_in_scope(const struct grant *grant, const struct notification *seen,
                                   bool reads_wait)
{
    const struct found *at = &seen->at;
    bool writes = seen->use >= USE_WRITE;
    struct decision decision;
    struct request request = {.id = writes ? TOOL_FS_WRITE : TOOL_FS_READ,
                              .tool = writes ? "fs.write" : "fs.read",
                              .arg = at->path,
                              .target = at->path,
                              .path = at->path,
                              .is_folder = at->error ? seen->use == USE_MAKE_FOLDER
                                                     : S_ISDIR(at->status.st_mode),
                              .by_mount = true};

    if (seen->is_judged) {
        decide(grant, &(struct run_state){0}, &request, &decision);
        if (decision.outcome != OUTCOME_ALLOWED)
            return TRIAGE_HOLD;
        if (!writes)
            return at->error || !decision.entry ? TRIAGE_IGNORE : TRIAGE_PASS;
    }
    return may_change(grant, seen, reads_wait) ? TRIAGE_PASS : TRIAGE_HOLD;
}

bool is_of_a_flood(const struct traced *traced, const struct notification *seen)
{
    static struct reader {
        uint64_t exe, reads;
        int64_t until_ms;
    } readers[CALLERS * CALLERS];

    if (seen->use != USE_READ || !traced->is_agent || !seen->exe ||
        !S_ISREG(seen->at.status.st_mode) || !seen->at.status.st_size)
        return false;
    uint64_t exe = kept_hash(seen->exe, false);
    struct reader *reader = &readers[exe % COUNT(readers)];
    int64_t now_ms = clock_steady_ms();

    if (reader->exe != exe || now_ms >= reader->until_ms)
        *reader = (struct reader){exe, 0, now_ms + 1000};
    if (++reader->reads % FLOOD_READS == 0) /* it lasts while it keeps that pace */
        reader->until_ms = now_ms + 1000;
    return reader->reads > FLOOD_READS &&
           llabs(clock_wall_ns() - file_version_of(&seen->at.status).changed_ns) >= FRESH_NS;
}

enum triage triage(const struct traced *traced, struct notification *seen, enum leeway leeway,
                   bool reads_wait)
{
    const char *asked = seen->to.path;
    bool writes = seen->use >= USE_WRITE;

    if (seen->pid == naming.pid)
        naming = (struct naming){0};
    if (!writes && asked && *asked == '/' && !seen->to.folder &&
        is_system_file(traced->grant, asked))
        return TRIAGE_IGNORE;
    seen->is_judged = is_judged(traced->witness, seen);
    if (seen->call->effect == CALL_CREATES) {
        begin_naming(seen->pid);
        return TRIAGE_HOLD;
    }
    if (leeway == LEEWAY_NONE || traced->root < 0 || !asked ||
        (equal(asked, LOADER_CACHE) && start_matters(seen->pid)) ||
        !resolve_plainly(traced->root, seen))
        return TRIAGE_HOLD;
    if (grant_root_of(traced->grant, seen->at.path))
        return triage_in_scope(traced->grant, seen, reads_wait);
    return leeway == LEEWAY_ALL && !seen->at.error && (!writes || path_below(seen->at.path, "/dev"))
               ? TRIAGE_IGNORE
               : TRIAGE_HOLD;
}
