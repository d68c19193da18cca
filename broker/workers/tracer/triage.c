#include "broker/workers/tracer/triage.h"

#include <fcntl.h>

#include "broker/policy/decide.h"
#include "broker/policy/guard.h"
#include "broker/workers/tracer/way.h"
#include "proto/path.h"
#include "proto/places.h"

enum {
    FLOOD_READS = 256,           /* in a second, by one program */
    FRESH_NS = 20 * 1000 * 1000, /* a ctime this near may stay as it is at the next change */
};

/* Most of what programs open is their own files, and that must cost next to nothing. */
static bool is_system_file(const struct grant *grant, const char *asked)
{
    AUTO_FREE char *path = path_clean(xstrdup(asked));

    return (starts_with(asked, "/proc/") ? !strstr(asked, "/..")
                                         : place_is_system(asked) && place_is_system(path)) &&
           !grant_root_of(grant, path);
}

/* As fchmod() does, or the chmod() of /proc/self/fd/N with which the C library follows no link. */
static bool names_descriptor(const struct notification *seen)
{
    return seen->call->change == TOUCH(ALTER) && seen->to.folder && seen->to.descriptor >= 0 &&
           !seen->to.path[seen->to.skipped];
}

/* Setting the mode of a file that was just made, and is still open, is part of making it. */
static bool finishes_new_file(const struct notification *seen)
{
    struct caller *caller = seen->caller;

    caller->just_made =
        caller->just_made && names_descriptor(seen) && equal(seen->to.folder, caller->made);
    return caller->just_made;
}

/* Fills in `at`, for a path that means what it spells. */
static bool resolve_plainly(int root, struct notification *seen)
{
    const struct named *to = &seen->to;
    struct found *at = &seen->at;
    const char *rest = names_descriptor(seen) ? "" : to->path, *path = rest;

    while (starts_with(rest, "../"))
        rest += strlen("../");
    if ((to->skipped && *path) || (*path != '/' && !to->folder) || strstr(rest, "/.."))
        return false;
    at->path = path_clean(path_absolute(path, to->folder, NULL));
    if (!way_is_plain(root, seen, at->path))
        return false;
    at->error = fstatat(root, at->path + 1, &at->status, AT_SYMLINK_NOFOLLOW) < 0 ? errno : 0;
    return at->error ? at->error == ENOENT : !S_ISLNK(at->status.st_mode);
}

/* Git's removal of a folder by its path may need the launcher. */
static bool may_change(const struct grant *grant, const struct notification *seen)
{
    char **made = &seen->caller->made;
    const struct found *at = &seen->at;
    TouchKind kind = seen->call->change;

    if (!at->error && seen->is_judged && !S_ISREG(at->status.st_mode))
        return false;
    if (at->error && kind <= TOUCH(OPEN)) {
        free(*made);
        *made = xstrdup(at->path);
        seen->caller->just_made = kind == TOUCH(OPEN);
    }
    return grant->stage || needs_no_backup(at->path, at->error ? NULL : &at->status, kind,
                                           *made && equal(*made, at->path));
}

/* The rest come by the thousand from `rm -r` and `chmod -R`, and would flood the record. */
static bool is_judged(enum witness_mode witness, const struct notification *seen)
{
    return seen->call->effect != CALL_ALTERS && witness != WITNESS_OFF &&
           (witness == WITNESS_ALL || seen->use != USE_REMOVE || seen->to.descriptor < 0);
}

/* Whether the broker must hear that a program starts. */
static bool start_matters(struct caller *caller)
{
    const char *exe = caller_exe(caller);
    return exe_is_git(exe) || exe_looks_first(exe);
}

static bool any_starts_within(const struct scope *scopes, size_t count, const char *folder)
{
    for (size_t i = 0; i < count; i++) {
        const char *rest =
            scope_root(&scopes[i]) ? path_below(scope_root(&scopes[i]), folder) : NULL;
        if (rest && *rest && !strchr(rest, '/'))
            return true;
    }
    return false;
}

/* Whether one of the folder's names is a scope of its own. */
static bool has_scope_within(const struct grant *grant, const char *folder)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (any_starts_within(grant->entries[i].scopes, grant->entries[i].scope_count, folder))
            return true;
    return any_starts_within(grant->runtime, grant->runtime_count, folder);
}

/* Files of one folder are decided alike, unless a scope or a guard names one. */
static bool is_like_last_read(const struct grant *grant, const struct notification *seen)
{
    const struct found *at = &seen->at;

    return way_of(seen)->reads_pass && seen->use == USE_READ && !at->error &&
           S_ISREG(at->status.st_mode) &&
           guard_entry(grant, at->path, path_name(at->path), false).kind == GUARD_NONE;
}

static enum triage triage_in_scope(const struct grant *grant, const struct notification *seen)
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
        if (seen->use == USE_READ && decision.entry && !way_of(seen)->reads_pass)
            way_of(seen)->reads_pass = !has_scope_within(grant, way_of(seen)->folder);
        if (!writes)
            return at->error || !decision.entry ? TRIAGE_IGNORE : TRIAGE_PASS;
    }
    return may_change(grant, seen) ? TRIAGE_PASS : TRIAGE_HOLD;
}

bool is_of_a_flood(const struct traced *traced, const struct notification *seen)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct reader {
        uint64_t exe, reads;
        int64_t until_ms;
    } readers[16];

    if (seen->use != USE_READ || !traced->is_agent || !seen->exe ||
        !S_ISREG(seen->at.status.st_mode) || !seen->at.status.st_size)
        return false;
    uint64_t exe = kept_hash(seen->exe, false);
    struct reader *reader = readers;
    int64_t now_ms = seen->caller->now_ms;

    pthread_mutex_lock(&lock);
    for (struct reader *at = readers; reader->exe != exe && at < readers + COUNT(readers); at++)
        if (at->exe == exe || at->until_ms < reader->until_ms)
            reader = at; /* its own, or else the oldest */
    if (reader->exe != exe || now_ms >= reader->until_ms)
        *reader = (struct reader){exe, 0, now_ms + 1000};
    if (++reader->reads % FLOOD_READS == 0) /* it lasts while it keeps that pace */
        reader->until_ms = now_ms + 1000;
    bool floods = reader->reads > FLOOD_READS;
    pthread_mutex_unlock(&lock);
    return floods &&
           llabs(clock_wall_ns() - file_version_of(&seen->at.status).changed_ns) >= FRESH_NS;
}

enum triage triage(const struct traced *traced, struct notification *seen, enum leeway leeway)
{
    const char *asked = seen->to.path;
    bool writes = seen->use >= USE_WRITE;

    way_note_call(seen->pid);
    if (finishes_new_file(seen))
        return TRIAGE_IGNORE;
    if (!writes && asked && *asked == '/' && !seen->to.folder &&
        is_system_file(traced->grant, asked))
        return TRIAGE_IGNORE;
    seen->is_judged = is_judged(traced->witness, seen);
    if (seen->call->effect == CALL_CREATES) {
        way_begin_naming(seen->pid);
        return TRIAGE_HOLD;
    }
    if (leeway == LEEWAY_NONE || traced->root < 0 || !asked ||
        (equal(asked, LOADER_CACHE) && start_matters(seen->caller)) ||
        !resolve_plainly(traced->root, seen))
        return TRIAGE_HOLD;
    if (is_like_last_read(traced->grant, seen))
        return TRIAGE_PASS;
    if (grant_root_of(traced->grant, seen->at.path))
        return triage_in_scope(traced->grant, seen);
    return leeway == LEEWAY_ALL && !seen->at.error && (!writes || path_below(seen->at.path, "/dev"))
               ? TRIAGE_IGNORE
               : TRIAGE_HOLD;
}
