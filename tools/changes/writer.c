/* Nothing is written in place. Each new file or tree is built beside its place under a temporary
 * name; then what is there is renamed aside, checked once more, and the new one renamed in. Until
 * the commit, all of it can be taken back by renames alone, which need no space on the disk.
 *
 * The plan's file name says how far it got, and the temporary names how far each step did:
 *
 *   plan.building   only temporary names exist       roll back: remove them
 *   plan.swapping   some steps are in place          roll back: rename them out again
 *   plan.done       all are                          finish: remove what was set aside
 *
 * Paths and contents are hostile. No link is followed, and only files, folders and links are made.
 */
#include "tools/changes/writer.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "proto/path.h"
#include "tools/changes/host.h"
#include "tools/changes/journal.h"

#define BUILDING "plan.building"
#define SWAPPING "plan.swapping"
#define DONE "plan.done"
#define NEXT_SET "set.next"
#define INTERRUPTED "it was interrupted, and was rolled back"

enum {
    SYNC_EACH_UP_TO = 256, /* steps; for more, syncing the whole file system is quicker */
    MAX_ATTRIBUTE = 64 * 1024,
};

/* A step, and those below it that move with it. */
struct unit {
    Change *const *steps;
    size_t count;
    char *fresh, *aside; /* temporary paths; NULL if only a mode changes */
};

struct work {
    struct set *set;
    const ChangePlan *plan;
    struct unit *units;
    size_t count;
    int unsynced[SYNC_EACH_UP_TO]; /* synced together, which takes one wait and not one for each */
    size_t unsynced_count;
};

bool step_sets_mode(const Change *step)
{
    const FileState *from = step->before, *to = step->after;

    if (TYPE_IS(from, FOLDER) || TYPE_IS(to, FOLDER))
        return from->type == to->type;
    if (from->has_other_names && !state_obstacle(to)) /* their mode would change as well */
        return false;
    /* Taking back a change of a set-id file's mode would set that bit. */
    FileState same = *from;
    same.mode = to->mode;
    return TYPE_IS(from, FILE) && !(from->mode & (S_ISUID | S_ISGID)) && changes_same(&same, to);
}

static void work_begin(struct work *work, struct set *set, const ChangePlan *plan)
{
    *work = (struct work){.set = set, .plan = plan};
    for (size_t i = 0; i < plan->n_steps;) {
        struct unit *unit = APPEND(work->units, work->count);
        const Change *top = plan->steps[i];
        *unit = (struct unit){.steps = plan->steps + i, .count = 1};
        if (!step_sets_mode(top)) {
            AUTO_FREE char *folder = path_parent(top->path);
            AUTO_FREE char *name = xformat(".portero-%s-%zu", plan->token, i);
            AUTO_FREE char *stem = path_join(folder, name);
            unit->fresh = xformat("%s.new", stem);
            unit->aside = xformat("%s.old", stem);
            while (i + unit->count < plan->n_steps &&
                   path_below(unit->steps[unit->count]->path, top->path))
                unit->count++;
        }
        i += unit->count;
    }
}

static void work_free(struct work *work)
{
    for (size_t i = 0; i < work->count; i++) {
        free(work->units[i].fresh);
        free(work->units[i].aside);
    }
    free(work->units);
}

#define AUTO_WORK __attribute__((cleanup(work_free)))

/* Where one of a unit's paths lies while the unit is at `top`. */
static char *path_under(const struct unit *unit, size_t index, const char *top)
{
    return xformat("%s%s", top, unit->steps[index]->path + strlen(unit->steps[0]->path));
}

static bool exists(const char *path)
{
    return host_status(path, &(struct stat){0}) == 0;
}

/* Only if the path still has the type and the mode that are expected; otherwise ESTALE. */
static int change_mode(const char *path, const FileState *kind, uint32_t expected, uint32_t mode)
{
    const char *name = NULL;
    AUTO_CLOSE int parent = host_parent(path, &name);
    AUTO_CLOSE int at = parent < 0 ? -1 : openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    AUTO_FREE char *opened = xformat("/proc/self/fd/%d", at);
    bool is_folder = TYPE_IS(kind, FOLDER);
    struct stat status;

    if (at < 0 || fstat(at, &status) < 0)
        return -1;
    if ((status.st_mode & (S_IFMT | 0777)) != ((is_folder ? S_IFDIR : S_IFREG) | (expected & 0777)))
        return errno = ESTALE, -1;
    return chmod(opened, mode & (is_folder ? 07777 : 01777));
}

/* Within one folder, and never over something that is there. */
static int move(const char *from, const char *to)
{
    const char *name = NULL;
    AUTO_CLOSE int parent = host_parent(from, &name);

    if (parent < 0)
        return -1;
    if (renameat2(parent, name, parent, path_name(to), RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL) /* as on NFS, which takes no flag */
        return -1;
    return exists(to) ? (errno = EEXIST, -1) : renameat(parent, name, parent, path_name(to));
}

static int remove_path(const char *path)
{
    const char *name = NULL;
    AUTO_CLOSE int parent = exists(path) ? host_parent(path, &name) : -1;

    return parent < 0 ? 0 : changes_remove_tree(parent, name);
}

/* An undo brings back the owner. Otherwise it is that of what is replaced, or of the folder. Only
 * root can give a file away; anyone else keeps at most its group. */
static int give_owner(const struct work *work, const Change *step, int parent, const char *name)
{
    const FileState *like = work->plan->is_undo ? step->after : step->before;
    struct stat folder;

    if (fstat(parent, &folder) < 0)
        return -1;
    bool known = !TYPE_IS(like, ABSENT);
    if (geteuid() != 0 && !known)
        return 0;
    uid_t owner = geteuid() != 0 ? (uid_t)-1 : known ? like->uid : folder.st_uid;
    if (fchownat(parent, name, owner, known ? like->gid : folder.st_gid, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    return errno == EPERM || errno == EINVAL ? 0 : -1; /* not ours to give, or not known there */
}

/* The replaced file's access list and user attributes; never a capability. */
static int carry_attributes(const char *path, int to)
{
    static char names[MAX_ATTRIBUTE], value[MAX_ATTRIBUTE];
    AUTO_CLOSE int from = host_open_file(path);
    ssize_t length = from < 0 ? 0 : flistxattr(from, names, sizeof(names));

    for (const char *name = names; name - names < length; name += strlen(name) + 1) {
        if (!starts_with(name, "user.") && !equal(name, "system.posix_acl_access"))
            continue;
        ssize_t size = fgetxattr(from, name, value, sizeof(value));
        if (size >= 0 && fsetxattr(to, name, value, (size_t)size, 0) < 0)
            return -1;
    }
    return 0;
}

static int build_file(struct work *work, const Change *step, int parent, const char *name)
{
    const FileState *state = step->after;
    AUTO_CLOSE int from = set_open_object(work->set, state);
    uint8_t sha256[SHA256_SIZE];

    if (from < 0)
        return errno = errno == ENOENT ? EBADMSG : errno, -1;
    AUTO_CLOSE int to = openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0)
        return -1;
    if (changes_copy(from, to, state->size, sha256) < 0)
        return errno = errno == EFBIG ? EBADMSG : errno, -1;
    if (memcmp(sha256, state->sha256.data, SHA256_SIZE) != 0)
        return errno = EBADMSG, -1;
    if ((TYPE_IS(step->before, FILE) && carry_attributes(step->path, to) < 0) ||
        give_owner(work, step, parent, name) < 0 || fchmod(to, state->mode & 01777) < 0)
        return -1;
    if (work->plan->n_steps > SYNC_EACH_UP_TO)
        return close(take_fd(&to));
    sync_file_range(to, 0, 0, SYNC_FILE_RANGE_WRITE); /* only a head start for fsync() */
    work->unsynced[work->unsynced_count++] = take_fd(&to);
    return 0;
}

static int build_one(struct work *work, const Change *step, const char *path)
{
    const char *name = NULL;
    AUTO_CLOSE int parent = host_parent(path, &name);

    if (parent < 0)
        return -1;
    if (TYPE_IS(step->after, FILE))
        return build_file(work, step, parent, name);
    if (TYPE_IS(step->after, FOLDER) ? mkdirat(parent, name, 0700) < 0
                                     : symlinkat(step->after->target, parent, name) < 0)
        return -1;
    return give_owner(work, step, parent, name);
}

static int failed_at(const struct work *work, const Change *step, struct fault *fault)
{
    const char *path = set_shown_path(work->set, step->path);

    if (errno == EBADMSG)
        return fail(fault, "what was kept of %s is damaged or gone", path);
    if (errno == ESTALE || errno == EEXIST)
        return fail(fault, "%s changed just now", path);
    return fail_errno(fault, "cannot write %s", path);
}

static int build(struct work *work, const struct unit *unit, struct fault *fault)
{
    const Change *top = unit->steps[0];

    /* A folder stays open to its owner until the end. This also shows that its mode can be set. */
    if (!unit->fresh)
        return TYPE_IS(top->before, FOLDER) &&
                       change_mode(top->path, top->before, top->before->mode,
                                   top->before->mode | 0700) < 0
                   ? failed_at(work, top, fault)
                   : 0;
    for (size_t i = 0; i < unit->count; i++) {
        AUTO_FREE char *path = path_under(unit, i, unit->fresh);
        if (!TYPE_IS(unit->steps[i]->after, ABSENT) && build_one(work, unit->steps[i], path) < 0)
            return failed_at(work, unit->steps[i], fault);
    }
    for (size_t i = unit->count; i-- > 0;) {
        const FileState *state = unit->steps[i]->after;
        AUTO_FREE char *path = path_under(unit, i, unit->fresh);
        if (TYPE_IS(state, FOLDER) && change_mode(path, state, 0700, state->mode) < 0)
            return failed_at(work, unit->steps[i], fault);
    }
    return 0;
}

/* Whether the tree at `top` is exactly one side of the unit. What was there before is known by its
 * size and time, as it was hashed a moment ago. */
static bool tree_is(const struct unit *unit, const char *top, bool after)
{
    size_t expected = 0, found = 1;

    for (size_t i = 0; i < unit->count; i++) {
        const FileState *state = after ? unit->steps[i]->after : unit->steps[i]->before;
        if (TYPE_IS(state, ABSENT))
            continue;
        AUTO_FREE char *path = path_under(unit, i, top);
        AUTO_MESSAGE FileState *now = host_look(path, after ? state : NULL, NULL);
        AUTO_LIST struct list names = {0};
        if (!now || !changes_same(now, state) ||
            (TYPE_IS(state, FOLDER) && host_list(path, &names) < 0))
            return false;
        expected++;
        found += names.count;
    }
    return found == expected;
}

static int swap(const struct unit *unit)
{
    const Change *top = unit->steps[0];

    if (!unit->fresh)
        return TYPE_IS(top->before, FOLDER)
                   ? 0
                   : change_mode(top->path, top->before, top->before->mode, top->after->mode);
    if (!TYPE_IS(top->before, ABSENT)) {
        if (move(top->path, unit->aside) < 0)
            return -1;
        if (!tree_is(unit, unit->aside, false))
            return errno = ESTALE, -1;
    }
    return TYPE_IS(top->after, ABSENT) ? 0 : move(unit->fresh, top->path);
}

/* What a person wrote since the interruption stays, and so does the file that it replaced. */
static int swap_back(const struct work *work, const struct unit *unit)
{
    const Change *top = unit->steps[0];
    const char *shown = set_shown_path(work->set, top->path);

    if (!unit->fresh)
        return TYPE_IS(top->before, FOLDER) ||
                       change_mode(top->path, top->before, top->after->mode, top->before->mode) ==
                           0 ||
                       errno == ESTALE || errno == EPERM || host_is_missing(errno)
                   ? 0
                   : -1;
    if (!TYPE_IS(top->after, ABSENT) && !exists(unit->fresh) && exists(top->path)) {
        if (!tree_is(unit, top->path, true))
            complain("%s has changed since it was written, and stays as it is", shown);
        else if (move(top->path, unit->fresh) < 0)
            return -1;
    }
    if (!exists(unit->aside) || move(unit->aside, top->path) == 0)
        return 0;
    if (errno != EEXIST)
        return -1;
    complain("what %s was before is in %s", shown, set_shown_path(work->set, unit->aside));
    return 0;
}

/* Makes the renames, and for a large plan the contents, outlast a power cut. */
static int sync_host(const struct work *work)
{
    bool whole = work->plan->n_steps > SYNC_EACH_UP_TO;
    AUTO_FREE char *last = xstrdup("");
    dev_t synced = 0;

    for (size_t i = 0; i < work->count; i++) {
        AUTO_FREE char *folder = path_parent(work->units[i].steps[0]->path);
        if (!work->units[i].fresh || equal(folder, last))
            continue;
        const char *name = NULL;
        AUTO_CLOSE int at = host_parent(work->units[i].fresh, &name);
        AUTO_CLOSE int fd = at < 0 ? -1 : openat(at, ".", O_RDONLY | O_CLOEXEC);
        struct stat status;
        if (fd < 0 || fstat(fd, &status) < 0)
            continue; /* one that may be written and not read cannot be synced */
        if (whole ? status.st_dev != synced && syncfs(fd) < 0 : fsync(fd) < 0 && errno != EINVAL)
            return -1;
        synced = status.st_dev;
        free(last);
        last = take_pointer(&folder);
    }
    return 0;
}

static int advance(const struct work *work, const char *from, const char *to, struct fault *fault)
{
    int folder = work->set->folder;

    if (sync_host(work) < 0 || renameat(folder, from, folder, to) < 0 || fsync(folder) < 0)
        return fail_errno(fault, "cannot bring the changes to the disk");
    return 0;
}

/* Removes one kind of temporary name, and gives the folders the modes of one side. */
static int clean_up(const struct work *work, bool done, struct fault *fault)
{
    for (size_t i = work->count; i-- > 0;) {
        const struct unit *unit = &work->units[i];
        const Change *top = unit->steps[0];
        const char *spare = done ? unit->aside : unit->fresh;
        if (spare && remove_path(spare) < 0) {
            fault_set(fault, errno, "cannot remove %s", set_shown_path(work->set, spare));
            /* Trying again would not mend these, and they leave only a spare copy. */
            if (fault->code != EACCES && fault->code != EPERM && fault->code != EBUSY)
                return -1;
            complain("%s", fault->text);
        }
        if (!spare && TYPE_IS(top->before, FOLDER) &&
            change_mode(top->path, top->before, top->before->mode | 0700,
                        (done ? top->after : top->before)->mode) < 0 &&
            errno != ESTALE && errno != EPERM && errno != EACCES && !host_is_missing(errno))
            return failed_at(work, top, fault);
    }
    return 0;
}

/* Brings a plan to its end, from wherever it stands. Each part can be done again. */
static int conclude(const struct work *work, const char *error, struct fault *fault)
{
    struct set *set = work->set;
    bool done = set_has(set, DONE);

    if (set_has(set, SWAPPING)) {
        for (size_t i = work->count; i-- > 0;)
            if (swap_back(work, &work->units[i]) < 0)
                return failed_at(work, work->units[i].steps[0], fault);
        if (advance(work, SWAPPING, BUILDING, fault) < 0)
            return -1;
    }
    if (clean_up(work, done, fault) < 0)
        return -1;
    if (((done ? renameat(set->folder, NEXT_SET, set->folder, SET_FILE)
               : unlinkat(set->folder, NEXT_SET, 0)) < 0 &&
         errno != ENOENT) ||
        journal_owe(set, work->plan->is_undo ? KIND(UNDO) : KIND(APPLY), work->plan->seq,
                    work->plan->n_steps, done ? "" : error) < 0 ||
        (unlinkat(set->folder, done ? DONE : BUILDING, 0) < 0 && errno != ENOENT))
        return fail_errno(fault, "cannot write in the state folder");
    return set_reload(set, fault);
}

static int carry_out(struct work *work, struct fault *fault)
{
    const struct set *set = work->set;

    if (set_write(set->folder, BUILDING, &work->plan->base) < 0 ||
        set_write(set->folder, NEXT_SET, &set->list->base) < 0)
        return fail_errno(fault, "cannot write in the state folder");
    for (size_t i = 0; i < work->count; i++)
        if (build(work, &work->units[i], fault) < 0)
            return -1;
    for (size_t i = 0; i < work->unsynced_count; i++)
        if (fsync(work->unsynced[i]) < 0)
            return fail_errno(fault, "cannot bring the changes to the disk");
    if (advance(work, BUILDING, SWAPPING, fault) < 0)
        return -1;
    for (size_t i = 0; i < work->count; i++)
        if (swap(&work->units[i]) < 0)
            return failed_at(work, work->units[i].steps[0], fault);
    return advance(work, SWAPPING, DONE, fault);
}

int writer_run(struct set *set, const ChangePlan *plan, struct fault *fault)
{
    AUTO_WORK struct work work;
    struct fault cause = {0};

    work_begin(&work, set, plan);
    bool done = carry_out(&work, &cause) == 0 || set_has(set, DONE);
    while (work.unsynced_count) /* an open file would keep its space through a roll-back */
        close(work.unsynced[--work.unsynced_count]);
    if (conclude(&work, cause.text, fault) < 0)
        return fail(fault, "%s%s%s; the next command will %s", cause.text, *cause.text ? "; " : "",
                    fault->text, done ? "finish" : "roll back");
    return done ? 0 : fail(fault, "%s; nothing was changed", cause.text);
}

bool writer_was_interrupted(const struct set *set)
{
    return set_has(set, BUILDING) || set_has(set, SWAPPING) || set_has(set, DONE);
}

int writer_recover(struct set *set, struct fault *fault)
{
    const char *name = set_has(set, DONE) ? DONE : set_has(set, SWAPPING) ? SWAPPING : BUILDING;
    AUTO_MESSAGE ChangePlan *plan = sets_read(set->folder, name, &portero__change_plan__descriptor);

    if (!plan || strchr(plan->token, '/') ||
        !changes_are_sound(set->source, plan->steps, plan->n_steps))
        return fail(fault, "cannot read " CHANGES_FOLDER "/%s/%s in the state folder", set->id,
                    name);

    AUTO_WORK struct work work;
    work_begin(&work, set, plan);
    if (conclude(&work, INTERRUPTED, fault) < 0)
        return -1;
    complain("an interrupted %s of run %.8s was %s", plan->is_undo ? "undo" : "apply",
             set->source->run, equal(name, DONE) ? "finished" : "rolled back");
    return 0;
}
