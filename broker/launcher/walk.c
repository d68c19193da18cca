#include "broker/launcher/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "broker/compile/patterns.h"
#include "broker/launcher/mounts.h"
#include "broker/launcher/privileged.h"
#include "broker/launcher/stage/stage.h"
#include "proto/path.h"

enum {
    MAX_DEPTH = 256,
    CLOCK_SLACK_NS = 20 * 1000 * 1000
};

/* A guarded file that has other names, which must be guarded as well. */
struct shared_inode {
    ino_t inode;
    dev_t device;
    enum overmount_kind kind;
};

struct walk {
    struct plan *plan;
    const struct point *point;
    /* Returns true to go into a folder. */
    bool (*visit)(struct walk *walk, int folder, const struct dirent64 *entry);
    char path[PATH_MAX];
    const char *name; /* within `path` */
    bool by_rules;    /* false where only sockets and set-id files are looked for */
    struct shared_inode *shared;
    size_t shared_count;
    struct candidates *candidates;
    struct list *appeared;
    struct list linked; /* folders that a link has brought rules to */
    bool again;         /* this folder was walked before */
};

static bool is_point(const struct walk *walk)
{
    for (const struct point *point = walk->point + 1;
         point < walk->plan->points + walk->plan->point_count; point++)
        if (equal(point->path, walk->path))
            return true;
    return false;
}

static bool append_name(struct walk *walk, size_t length, const char *name)
{
    size_t size = strlen(name) + 1;

    if (length + 1 + size > sizeof(walk->path))
        return false;
    walk->path[length] = '/';
    walk->name = memcpy(walk->path + length + 1, name, size);
    return true;
}

/* Visits a folder's entries, and collects the subfolders to go into. */
static bool read_folder(struct walk *walk, int folder, size_t length, struct buf *subfolders)
{
    static _Alignas(struct dirent64) char block[64 * 1024];
    struct stat status;
    ssize_t got;

    while ((got = getdents64(folder, block, sizeof(block))) > 0) {
        for (struct dirent64 *entry = (void *)block; (char *)entry < block + got;
             entry = (void *)((char *)entry + entry->d_reclen)) {
            const char *name = entry->d_name;
            if (name[0] == '.' && (!name[1] || (name[1] == '.' && !name[2])))
                continue;
            if (entry->d_type == DT_UNKNOWN &&
                fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
                entry->d_type = IFTODT(status.st_mode);
            if (!append_name(walk, length, name))
                return false;
            if (walk->visit(walk, folder, entry) && entry->d_type == DT_DIR)
                buf_add(subfolders, name, strlen(name) + 1);
        }
    }
    return got == 0 && !subfolders->failed;
}

static void walk_folder(struct walk *walk, int parent, const char *name, int depth)
{
    AUTO_BUF struct buf subfolders = BUF(1024 * MIB);
    AUTO_CLOSE int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    size_t end = strlen(walk->path), length = end == 1 ? 0 : end;
    const struct survey *survey = walk->plan->survey;

    if (folder < 0 && errno == ENOENT)
        return;
    walk->by_rules = guard_looks_below(walk->plan->grant, walk->path);
    if (!walk->by_rules && (walk->appeared || !(survey->masks_sockets ||
                                                (survey->guards_set_id && walk->point->can_write))))
        return;
    if (walk->by_rules && walk->point->can_write && !walk->appeared && !walk->again)
        list_add(&walk->plan->walked, walk->path);

    if (folder < 0 || depth > MAX_DEPTH || !read_folder(walk, folder, length, &subfolders)) {
        walk->path[end] = '\0';
        if (!walk->appeared)
            plan_overmount(walk->plan, walk->path, OVERMOUNT_MASK);
        return;
    }
    for (size_t at = 0; at < subfolders.length; at += strlen(buf_text(&subfolders) + at) + 1)
        if (append_name(walk, length, buf_text(&subfolders) + at) && !is_point(walk))
            walk_folder(walk, folder, buf_text(&subfolders) + at, depth + 1);
}

static void walk_from(struct walk *walk, const char *path)
{
    AUTO_CLOSE int start = mount_locate(AT_FDCWD, path);

    if (strlen(path) >= sizeof(walk->path))
        return;
    memcpy(walk->path, path, strlen(path) + 1);
    walk_folder(walk, start, ".", 0);
}

/* Where a link leads, even if nothing is there yet. */
static char *link_target(const char *path)
{
    char text[PATH_MAX] = "";
    char *real = realpath(path, NULL);

    if (real || readlink(path, text, sizeof(text) - 1) <= 0)
        return real;
    AUTO_FREE char *folder = path_parent(path);
    return path_clean(path_absolute(text, folder, NULL));
}

static void overmount_guarded(struct walk *walk, const char *path, struct guard guard)
{
    enum overmount_kind kind = guard.kind == GUARD_DENY ? OVERMOUNT_MASK : OVERMOUNT_READ_ONLY;
    struct stat status;

    if (lstat(path, &status) < 0)
        return;
    if (S_ISLNK(status.st_mode)) {
        /* The link stays as it is, and the rule goes on to what it names. */
        AUTO_FREE char *target = link_target(path);
        if (target && !path_below(walk->plan->grant->site.cwd, target) &&
            plan_point_of(walk->plan, target))
            survey_guard(walk->plan->survey, target, guard.kind, guard.rule, true);
        survey_protect_links(walk->plan->survey, path, guard.rule);
        kind = OVERMOUNT_READ_ONLY;
    } else if (S_ISREG(status.st_mode) && status.st_nlink > 1) {
        *APPEND(walk->shared, walk->shared_count) =
            (struct shared_inode){status.st_ino, status.st_dev, kind};
    }
    plan_overmount(walk->plan, path, kind);
}

/* As guard_add(), for a glob below a folder. No jail's scope lifts it. */
static void add_rule(struct grant *grant, const char *root, const char *glob, struct guard guard)
{
    for (size_t i = 0; i < grant->guards->count; i++) {
        const struct guard_rule *rule = &grant->guards->rules[i];
        if (rule->root && equal(rule->root, root) && equal(rule->glob, glob))
            return;
    }
    guards_add(grant->guards, root, glob, guard, false);
    guard.liftable = false;
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail)
            add_rule(grant->entries[i].jail, root, glob, guard);
}

/* If `.vscode` is a link, the editor obeys the `tasks.json` in the folder that it leads to. */
static void guard_behind_link(struct walk *walk)
{
    struct grant *grant = walk->plan->survey->grant;
    AUTO_FREE char *start = xformat("**/%s/", walk->name), *target = NULL;

    for (size_t i = 0; i < grant->guards->based; i++) {
        const struct guard_rule *rule = &grant->guards->rules[i];
        if (!rule->guard.built_in || !starts_with(rule->glob, start))
            continue;
        if (!target && (!(target = link_target(walk->path)) || !plan_point_of(walk->plan, target)))
            return;
        add_rule(grant, target, rule->glob + strlen(start), rule->guard);
    }
    if (!target)
        return;
    plan_overmount(walk->plan, walk->path, OVERMOUNT_READ_ONLY);
    if (!list_has(&walk->linked, target))
        list_add(&walk->linked, target);
}

static bool visit_linked(struct walk *walk, int folder UNUSED, const struct dirent64 *entry)
{
    struct guard guard =
        guard_entry(walk->plan->grant, walk->path, walk->name, entry->d_type == DT_DIR);

    if (guard.kind != GUARD_NONE)
        overmount_guarded(walk, walk->path, guard);
    return guard.kind != GUARD_DENY;
}

/* The walk may have passed these folders before it came to their links. */
static void walk_linked(struct walk *walk)
{
    walk->visit = visit_linked;
    walk->again = true;
    for (size_t i = 0; i < walk->linked.count; i++) {
        const char *path = walk->linked.items[i];
        struct stat status;
        walk->point = plan_point_of(walk->plan, path);
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
            guard_path(walk->plan->grant, path, true).kind != GUARD_DENY)
            walk_from(walk, path);
    }
    walk->again = false;
    list_free(&walk->linked);
}

static bool visit_for_overmounts(struct walk *walk, int folder UNUSED, const struct dirent64 *entry)
{
    struct plan *plan = walk->plan;
    bool is_folder = entry->d_type == DT_DIR;

    stage_note_name(plan->survey->stage, walk->point, walk->path, entry->d_ino);
    if (entry->d_type == DT_FIFO || (entry->d_type == DT_SOCK && plan->survey->masks_sockets))
        plan_overmount(plan, walk->path, OVERMOUNT_MASK);
    if (entry->d_type == DT_REG && plan->survey->guards_set_id && walk->point->can_write)
        candidates_add(walk->candidates, walk->path, walk->name);
    if (!walk->by_rules)
        return true;
    if (walk->name[0] == '.' && equal(walk->name, ".git"))
        list_take(&plan->work_trees, path_parent(walk->path));

    struct guard guard = guard_entry(plan->grant, walk->path, walk->name, is_folder);
    if (guard.kind != GUARD_NONE)
        overmount_guarded(walk, walk->path, guard);
    else if (entry->d_type == DT_LNK && walk->name[0] == '.' &&
             !guard_in_bulk_folder(plan->grant, walk->path))
        guard_behind_link(walk);
    return guard.kind != GUARD_DENY;
}

static bool visit_for_other_names(struct walk *walk, int folder, const struct dirent64 *entry)
{
    struct stat status;

    for (size_t i = 0; entry->d_type == DT_REG && i < walk->shared_count; i++)
        if (walk->shared[i].inode == entry->d_ino &&
            fstatat(folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            status.st_dev == walk->shared[i].device)
            plan_overmount(walk->plan, walk->path, walk->shared[i].kind);
    return true;
}

/* A scope that is no folder. A FIFO takes writes even through a read-only mount. */
static void visit_single(struct walk *walk)
{
    const char *path = walk->point->path;
    struct stat status;

    if (lstat(path, &status) == 0 && S_ISFIFO(status.st_mode))
        plan_overmount(walk->plan, path, OVERMOUNT_MASK);
    else if (walk->point->can_write && walk->plan->survey->guards_set_id)
        candidates_add(walk->candidates, path, path_name(path));
}

static void walk_new_points(struct walk *walk)
{
    struct plan *plan = walk->plan;

    for (walk->point = plan->points; walk->point < plan->points + plan->point_count;
         walk->point++) {
        if (walk->point->guarded >= 0)
            continue;
        struct guard guard = guard_path(plan->grant, walk->point->path, walk->point->is_folder);
        if (guard.kind != GUARD_NONE && walk->visit == visit_for_overmounts)
            overmount_guarded(walk, walk->point->path, guard);
        if (!walk->point->is_folder && walk->visit == visit_for_overmounts)
            visit_single(walk);
        if (walk->point->is_folder && guard.kind != GUARD_DENY)
            walk_from(walk, walk->point->path);
    }
}

void walk_points(struct plan *plan)
{
    struct walk walk = {
        .plan = plan, .visit = visit_for_overmounts, .candidates = candidates_new()};
    struct survey *survey = plan->survey;
    AUTO_LIST struct list privileged = {0};

    walk_new_points(&walk);
    walk_linked(&walk);
    candidates_check(walk.candidates, &privileged);
    for (size_t i = 0; i < privileged.count; i++)
        plan_overmount(plan, privileged.items[i], OVERMOUNT_READ_ONLY);
    git_protect_controls(plan);

    /* Guards that were found on the way may name what the walk had already passed. */
    for (size_t i = 0; i < survey->guard_count; i++) {
        const char *path = survey->guards[i].path;
        struct guard guard = guard_path(plan->grant, path, true);
        if (guard.kind != GUARD_NONE && plan_point_of(plan, path))
            overmount_guarded(&walk, path, guard);
    }
    if (walk.shared_count) {
        walk.visit = visit_for_other_names;
        walk_new_points(&walk);
    }
    free(walk.shared);
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool visit_for_appeared(struct walk *walk, int folder UNUSED, const struct dirent64 *entry)
{
    const struct plan *plan = walk->plan;
    const char *path = walk->path;
    bool is_folder = entry->d_type == DT_DIR;

    if (plan_overmount_at(plan, path))
        return false;
    /* A protected folder is named through its files, and git's samples never run. */
    struct guard guard = guard_path(plan->grant, path, is_folder);
    if (guard.kind == GUARD_PROTECT && !is_folder && !ends_with(path, ".sample"))
        list_add(walk->appeared, path);
    return is_folder && guard.kind != GUARD_DENY &&
           !bsearch(&path, plan->walked.items, plan->walked.count, sizeof(char *), by_text);
}

void plan_find_appeared(struct plan *plan, struct list *appeared)
{
    struct walk walk = {.plan = plan, .visit = visit_for_appeared, .appeared = appeared};
    AUTO_LIST struct list changed = {0};
    struct stat status;

    /* A new name changes its folder's ctime, which the capsule cannot set back. */
    for (size_t i = 0; i < plan->walked.count; i++)
        if (lstat(plan->walked.items[i], &status) == 0 &&
            TIME_NS(status.st_ctim) >=
                plan->walked_at - (status.st_ctim.tv_nsec ? CLOCK_SLACK_NS : 2000000000))
            list_add(&changed, plan->walked.items[i]);
    if (changed.count)
        qsort(plan->walked.items, plan->walked.count, sizeof(char *), by_text);
    for (size_t i = 0; i < changed.count; i++) {
        walk.point = plan_point_of(plan, changed.items[i]);
        if (walk.point && guard_path(plan->grant, changed.items[i], true).kind == GUARD_NONE)
            walk_from(&walk, changed.items[i]);
    }
}
