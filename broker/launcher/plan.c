#include "broker/launcher/plan.h"

#include <limits.h>
#include <sys/stat.h>

#include "broker/launcher/stage/stage.h"
#include "broker/launcher/walk.h"
#include "proto/path.h"
#include "proto/places.h"

enum {
    MAX_LINKS = 40
};

/* Orders paths so that a folder is directly followed by all that is below it. */
static int path_order(const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    int left = *a == '/' ? 1 : *a ? (uint8_t)*a + 1 : 0;
    int right = *b == '/' ? 1 : *b ? (uint8_t)*b + 1 : 0;
    return left - right;
}

/* For points and overmounts, which both start with their path. */
static int by_path(const void *a, const void *b)
{
    return path_order(*(char *const *)a, *(char *const *)b);
}

void survey_guard(struct survey *survey, const char *path, enum guard_kind kind, const char *rule,
                  bool liftable)
{
    for (size_t i = 0; i < survey->guard_count; i++)
        if (survey->guards[i].kind == kind && equal(survey->guards[i].path, path))
            return;
    guard_add(survey->grant, path, kind, rule, liftable);
    *APPEND(survey->guards, survey->guard_count) =
        (struct found_guard){xstrdup(path), xstrdup(rule), kind, liftable};
}

void survey_protect_links(struct survey *survey, const char *path, const char *rule)
{
    AUTO_FREE char *done = xstrdup("/"), *todo = xstrdup(path);
    int links = 0;

    if (path_is_direct(path))
        return;
    for (char *rest = todo, *name; links < MAX_LINKS && (name = strsep(&rest, "/"));) {
        AUTO_FREE char *next = path_clean(path_join(done, name));
        char target[PATH_MAX] = "";
        if (!*name || readlink(next, target, sizeof(target) - 1) <= 0) {
            free(done);
            done = take_pointer(&next);
            continue;
        }
        links++;
        if (grant_lets_write(survey->grant, done))
            survey_guard(survey, next, GUARD_PROTECT, rule, false);
        char *longer = xformat("%s/%s", target, rest ? rest : "");
        free(todo);
        rest = todo = longer;
        if (target[0] == '/')
            done[1] = '\0';
    }
}

struct point *plan_point_of(const struct plan *plan, const char *path)
{
    for (size_t i = plan->point_count; i-- > 0;)
        if (path_below(path, plan->points[i].path))
            return &plan->points[i];
    return NULL;
}

const struct overmount *plan_overmount_at(const struct plan *plan, const char *path)
{
    return plan->overmount_count ? bsearch(&path, plan->overmounts, plan->overmount_count,
                                           sizeof(*plan->overmounts), by_path)
                                 : NULL;
}

void plan_overmount(struct plan *plan, const char *path, enum overmount_kind kind)
{
    if (kind == OVERMOUNT_READ_ONLY && plan->grant->stages_protected &&
        (guard_path(plan->grant, path, false).kind == GUARD_PROTECT ||
         guard_path(plan->grant, path, true).kind == GUARD_PROTECT))
        return;
    *APPEND(plan->overmounts, plan->overmount_count) = (struct overmount){xstrdup(path), kind, 0};
    for (char *parent; !equal(path, "/"); path = parent) {
        parent = path_parent(path);
        const struct point *point = plan_point_of(plan, parent);
        if (!point || !point->can_write) {
            free(parent);
            return;
        }
        *APPEND(plan->overmounts, plan->overmount_count) =
            (struct overmount){parent, OVERMOUNT_PIN, 0};
    }
}

/* Sorts the overmounts, keeps the strictest for each path, and drops those below a mask, unless
 * they belong to a scope within it. */
void plan_merge_overmounts(struct plan *plan)
{
    size_t kept = 0;

    if (plan->overmount_count)
        qsort(plan->overmounts, plan->overmount_count, sizeof(*plan->overmounts), by_path);
    for (size_t i = 0; i < plan->overmount_count; i++) {
        struct overmount overmount = plan->overmounts[i],
                         *last = kept ? &plan->overmounts[kept - 1] : NULL;
        const char *below = last ? path_below(overmount.path, last->path) : NULL;
        if (below && !*below && overmount.kind > last->kind)
            last->kind = overmount.kind;
        if (below &&
            (!*below || (last->kind == OVERMOUNT_MASK &&
                         plan_point_of(plan, overmount.path) == plan_point_of(plan, last->path))))
            free(overmount.path);
        else
            plan->overmounts[kept++] = overmount;
    }
    plan->overmount_count = kept;
}

static bool can_write(const struct grant *grant, const char *path)
{
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++)
        for (size_t i = 0; entry->tool == TOOL_FS_WRITE && i < entry->scope_count; i++)
            if (entry->scopes[i].real && path_below(path, entry->scopes[i].real))
                return true;
    return false;
}

struct point *plan_add_point(struct plan *plan, const char *path, bool is_folder, bool is_runtime)
{
    for (struct point *point = plan->points; point < plan->points + plan->point_count; point++)
        if (equal(point->path, path))
            return point;

    struct point *point = APPEND(plan->points, plan->point_count);
    *point = (struct point){
        .path = xstrdup(path),
        .is_folder = is_folder,
        .is_runtime = is_runtime,
        .can_write = can_write(plan->grant, path),
        .shown = decide_mount(plan->grant, path),
        .guarded = -1,
        .bare = -1,
    };
    return point;
}

static void add_points(struct plan *plan, const struct scope *scopes, size_t count, bool is_runtime)
{
    for (size_t i = 0; i < count; i++) {
        if (!scopes[i].real)
            continue;
        plan_add_point(plan, scopes[i].real, scopes[i].is_folder, is_runtime);
        if (!equal(scopes[i].path, scopes[i].real))
            survey_protect_links(plan->survey, scopes[i].path,
                                 "protect a link to a scope (built-in)");
    }
}

void plan_complete(struct plan *plan)
{
    stage_survey(plan);
    /* Renaming a parent must not take a scope out from under its own rules. */
    for (size_t i = 0; i < plan->point_count; i++)
        plan_overmount(plan, plan->points[i].path, OVERMOUNT_PIN);
    plan_merge_overmounts(plan);

    git_hidden_free(&plan->git_hidden);
    for (struct overmount *overmount = plan->overmounts;
         overmount < plan->overmounts + plan->overmount_count; overmount++) {
        const struct point *point = plan_point_of(plan, overmount->path);
        bool unshown = point && point->shown == MOUNTED_NOT && equal(point->path, overmount->path);
        struct stat real = {0};
        if (overmount->kind != OVERMOUNT_MASK && !unshown)
            continue;
        lstat(overmount->path, &real); /* what is gone is no regular file */
        size_t size = git_hide(plan, overmount->path, &real);
        overmount->text_size = unshown ? 0 : size;
    }
}

void plan_sort_points(struct plan *plan)
{
    if (plan->point_count)
        qsort(plan->points, plan->point_count, sizeof(*plan->points), by_path);
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->point_count; i++) {
        free(plan->points[i].path);
        close_fd(&plan->points[i].guarded);
        close_fd(&plan->points[i].bare);
    }
    for (size_t i = 0; i < plan->overmount_count; i++)
        free(plan->overmounts[i].path);
    free(plan->points);
    free(plan->overmounts);
    list_free(&plan->work_trees);
    list_free(&plan->walked);
    git_hidden_free(&plan->git_hidden);
}

void plan_survey(struct plan *plan)
{
    plan_sort_points(plan);
    walk_points(plan);
    plan_complete(plan);
}

void plan_begin(struct plan *plan, struct survey *survey, const struct grant *grant,
                const char *extra_runtime)
{
    struct stat status;

    *plan = (struct plan){.survey = survey, .grant = grant, .walked_at = clock_wall_ns()};
    add_points(plan, grant->runtime, grant->runtime_count, true);
    for (size_t i = 0; i < grant->entry_count; i++)
        add_points(plan, grant->entries[i].scopes, grant->entries[i].scope_count, false);
    if (extra_runtime && stat(extra_runtime, &status) == 0)
        plan_add_point(plan, extra_runtime, S_ISDIR(status.st_mode), true)->shown =
            MOUNTED_READ_ONLY;
}

int plan_check_widen(const struct plan *plan, const char *path, bool writable, struct fault *fault)
{
    AUTO_FREE char *real = realpath(path, NULL);
    struct stat status;

    if (!real || stat(real, &status) < 0)
        return fail_errno(fault, "cannot add %s", path);
    if (!equal(real, path))
        return fail(fault, "cannot add %s: it leads through a symbolic link. Ask for its target",
                    path);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return fail(fault, "cannot add %s: it is neither a file nor a folder", path);

    if (writable && plan->survey->stage && !stage_root_of(plan->survey->stage, path))
        return fail(fault,
                    "cannot add %s for writing: a stage holds only the scopes that it began with",
                    path);
    return point_check(path, fault);
}

int plan_widen(struct plan *plan, const char *path, bool readable, bool writable,
               struct fault *fault)
{
    struct stat status;

    if (plan_check_widen(plan, path, writable, fault) < 0)
        return -1;
    if (stat(path, &status) < 0)
        return fail_errno(fault, "cannot add %s", path);
    const struct point *above = plan_point_of(plan, path);
    readable |= above && above->shown != MOUNTED_NOT;
    writable |= above && above->shown == MOUNTED_WRITABLE;
    struct point *point = plan_add_point(plan, path, S_ISDIR(status.st_mode), false);
    point->can_write |= writable;
    point->is_added = true;
    point->shown = !readable ? MOUNTED_NOT : writable ? MOUNTED_WRITABLE : MOUNTED_READ_ONLY;
    close_fd(&point->guarded);
    close_fd(&point->bare);
    plan_survey(plan);
    return 0;
}
