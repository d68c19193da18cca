/* A sub-agent's mounts. Each template is a clone from its parent's, so it shows no more and is no
 * more writable, whatever the grant says. The parent's overmounts are listed in its plan too, so
 * that they are pinned and restored in it. All is taken down when the last user has ended. */
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "broker/compile/patterns.h"
#include "broker/launcher/delegate/delegate.h"
#include "broker/launcher/stage/stage.h"
#include "proto/path.h"

static void add_point(struct plan *plan, const char *path, bool is_folder, bool is_runtime)
{
    const struct point *from = plan_point_of(plan->parent, path);

    if (!from)
        return;
    /* Whether a path exists in there is not for the parent to learn by starting a capsule. */
    if (from->shown == MOUNTED_NOT) {
        path = from->path;
        is_folder = from->is_folder;
    }
    /* A runtime folder is mounted under fdsOnly and outlasts a revocation. */
    struct point *point = plan_add_point(plan, path, is_folder, is_runtime && from->is_runtime);
    point->can_write &= from->can_write;
    point->shown =
        decide_masked(plan->parent->grant, path) ? MOUNTED_NOT : MIN(point->shown, from->shown);
}

static void add_scopes(struct plan *plan, const struct scope *scopes, size_t count, bool is_runtime)
{
    for (size_t i = 0; i < count; i++)
        if (scopes[i].real)
            add_point(plan, scopes[i].real, scopes[i].is_folder, is_runtime);
}

static void add_points(struct plan *plan, const char *installation)
{
    const struct grant *grant = plan->grant;
    const struct point *from = installation ? plan_point_of(plan->parent, installation) : NULL;

    add_scopes(plan, grant->runtime, grant->runtime_count, true);
    for (size_t i = 0; i < grant->entry_count; i++)
        add_scopes(plan, grant->entries[i].scopes, grant->entries[i].scope_count, false);
    /* The folder that the run's command was installed in, unless that is one of its scopes. */
    if (from && from->is_runtime && equal(from->path, installation) &&
        !plan_point_of(plan, installation)) {
        struct point *point = plan_add_point(plan, installation, from->is_folder, true);
        point->shown = from->shown == MOUNTED_NOT ? MOUNTED_NOT : MOUNTED_READ_ONLY;
    }
    plan_sort_points(plan);
}

/* At the root of one of its own points, what the parent does not mount is still the broker's to
 * hand out. */
static void inherit_overmounts(struct plan *plan)
{
    const struct plan *parent = plan->parent;

    for (const struct overmount *theirs = parent->overmounts;
         theirs < parent->overmounts + parent->overmount_count; theirs++) {
        const struct point *point = plan_point_of(plan, theirs->path);
        if (point)
            plan_overmount(plan, theirs->path,
                           equal(point->path, theirs->path) ? theirs->kind
                                                            : overmount_effective(parent, theirs));
    }
    plan->inherited = parent->overmount_count;
}

/* The capsule can read git's list of them, so it names nothing in a scope that is not mounted. */
static void hide_from_git(struct plan *plan, struct overmount *mask)
{
    const struct point *point = plan_point_of(plan, mask->path);
    const struct overmount *theirs = plan_overmount_at(plan->parent, mask->path);
    const char *scope = grant_root_of(plan->survey->grant, mask->path);
    AUTO_CLOSE int at = template_locate(plan->parent, mask->path);
    struct stat status = {0};

    if (point->shown == MOUNTED_NOT && !(scope && equal(scope, mask->path)))
        return;
    fstat(at, &status); /* what is gone is no regular file */
    size_t size = git_hide(plan, mask->path, &status);
    if (point->shown != MOUNTED_NOT)
        mask->text_size = theirs && overmount_effective(plan->parent, theirs) == OVERMOUNT_MASK
                              ? theirs->text_size
                              : size;
}

/* What the parent's programs cannot list is not searched for an agent's patterns: each match would
 * be a mount, whose name the capsule can read. */
static bool is_surveyed(const struct plan *plan, const char *path)
{
    const struct point *from = plan_point_of(plan->parent, path);
    return from && from->shown != MOUNTED_NOT;
}

bool delegate_lacks_masks(const struct plan *plan, const char *folder)
{
    if (!plan->parent || is_surveyed(plan, folder))
        return false;
    for (const struct grant *grant = plan->grant; grant->parent; grant = grant->parent)
        for (size_t i = 0; i < grant->guards->count; i++) {
            const struct guard_rule *rule = &grant->guards->rules[i];
            if (!rule->guard.built_in && !rule->negated &&
                pattern_may_match_below(&rule->pattern, folder))
                return true;
        }
    return false;
}

static void survey(struct plan *plan)
{
    inherit_overmounts(plan);
    for (const struct point *point = plan->points; point < plan->points + plan->point_count;
         point++) {
        AUTO_CLOSE int at = point->is_folder && is_surveyed(plan, point->path)
                                ? template_locate(plan->parent, point->path)
                                : -1;
        if (at >= 0 && guard_path(plan->grant, point->path, true).kind != GUARD_DENY)
            survey_folder(plan, point->path, at, "", 0);
        plan_overmount(plan, point->path, OVERMOUNT_PIN);
    }
    plan_merge_overmounts(plan);
    for (size_t i = 0; i < plan->parent->work_trees.count; i++)
        list_add(&plan->work_trees, plan->parent->work_trees.items[i]);
    for (size_t i = 0; i < plan->overmount_count; i++)
        if (overmount_effective(plan, &plan->overmounts[i]) == OVERMOUNT_MASK)
            hide_from_git(plan, &plan->overmounts[i]);
}

/* Never by the sub-agent's command, which would choose what of the host is shown. What the run has
 * only through a scope stays behind, as the host's own copy has no masks. */
static void take_programs(struct programs *programs, const struct launcher_state *state)
{
    const struct programs *run = &state->layouts[0]->programs;

    *programs = *run;
    programs->paths = NULL;
    programs->path_count = 0;
    for (const struct program_path *item = run->paths; item < run->paths + run->path_count; item++)
        if (item->kind > PROGRAM_FILE || path_below(item->path, "/etc") ||
            !populate_covers(&state->agent, item->path))
            *APPEND(programs->paths, programs->path_count) = *item;
}

/* Each layout keeps its templates in a tmpfs of its own, so that one unmount removes them all. */
static char *tmpfs_path(uint32_t number)
{
    return xformat("/tmp/capsule-%u", number);
}

static int build(struct launcher_state *state, struct layout *layout, uint32_t number,
                 struct fault *fault)
{
    struct mounts *mounts = &state->mounts;
    AUTO_FREE char *path = tmpfs_path(number);
    int shared = mounts->tmpfs;

    take_programs(&layout->programs, state);
    add_points(&layout->plan, layout->programs.installation);
    mounts_leave(mounts);
    survey(&layout->plan);
    mounts_enter(mounts, mounts->templates);
    if (mkdir(path, 0700) < 0 ||
        mount("portero", path, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0700") < 0 ||
        (layout->tmpfs = mount_locate(mounts->tmpfs, path_name(path))) < 0)
        return fail_errno(fault, "cannot prepare the sub-agent's mounts");
    mounts->tmpfs = layout->tmpfs;
    if (templates_build(mounts, &layout->plan, fault) == 0 &&
        (layout->pins = templates_pin(mounts, &layout->plan, fault)) >= 0)
        layout->etc = etc_build(mounts, &layout->plan, &layout->programs, &state->user, fault);
    mounts->tmpfs = shared;
    return layout->etc < 0 ? -1 : 0;
}

static void layout_free(struct launcher_state *state, struct layout *layout, uint32_t number)
{
    AUTO_FREE char *path = tmpfs_path(number);

    clones_forget_handed_out(state, layout);
    plan_free(&layout->plan);
    close_fd(&layout->etc);
    close_fd(&layout->pins);
    close_fd(&layout->tmpfs);
    mounts_enter(&state->mounts, state->mounts.templates);
    umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
    rmdir(path);
    mounts_leave(&state->mounts);
    free(layout->programs.paths);
    free(layout);
}

static struct layout *make(struct launcher_state *state, const struct grant *grant,
                           const struct layout *parent, uint32_t number, struct fault *fault)
{
    struct layout *layout = xcalloc(1, sizeof(*layout));

    *layout =
        (struct layout){.plan = {.survey = &state->survey, .grant = grant, .parent = &parent->plan},
                        .etc = -1,
                        .pins = -1,
                        .tmpfs = -1};
    if (build(state, layout, number, fault) == 0)
        return layout;
    layout_free(state, layout, number);
    return NULL;
}

/* NULL for the sub-agent itself. Its servers are the run's, so only a command has a jail. */
static const struct grant_entry *entry_of(const struct delegate *delegate, uint32_t number)
{
    uint32_t jail = number % DELEGATE_UNIT;

    if (jail && (jail > delegate->grant->entry_count ||
                 delegate->grant->entries[jail - 1].tool != TOOL_TERMINAL_RUN))
        die("the broker asked for a jail that the grant does not have");
    return jail ? &delegate->grant->entries[jail - 1] : NULL;
}

struct layout *delegate_layout(const struct launcher_state *state, uint32_t number,
                               struct fault *fault)
{
    const struct delegate *delegate = delegate_of(state, number);
    const struct grant_entry *entry = entry_of(delegate, number);

    fault_set(fault, 0, "the sub-agent has ended");
    return delegate->layouts
               ? delegate->layouts[entry && !entry->jail_is_default ? entry->index + 1 : 0]
               : NULL;
}

static int begin(struct launcher_state *state, struct delegate *delegate, struct fault *fault)
{
    const struct layout *parent = layout_get(state, delegate->grant->parent->number, fault);
    struct layout *own =
        parent ? make(state, delegate->grant, parent, delegate->grant->number, fault) : NULL;

    if (!own)
        return -1;
    delegate->layouts = xcalloc(delegate->grant->entry_count + 1, sizeof(*delegate->layouts));
    delegate->layouts[0] = own;
    if (delegate->parent)
        delegate->parent->holds++;
    return 0;
}

int delegate_hold(struct launcher_state *state, struct sandbox *sandbox, uint32_t number,
                  struct fault *fault)
{
    struct delegate *delegate = delegate_of(state, number);
    const struct grant_entry *entry = entry_of(delegate, number);

    if (!entry && delegate->started)
        die("the broker asked to start a sub-agent twice");
    delegate->started |= !entry;
    if (entry ? !delegate_layout(state, delegate->grant->number, fault)
              : begin(state, delegate, fault) < 0)
        return -1;
    sandbox->delegate = delegate;
    sandbox->grant = entry ? entry->jail : delegate->grant;
    delegate->holds++;
    if (entry && !delegate_layout(state, number, fault) &&
        !(delegate->layouts[entry->index + 1] =
              make(state, entry->jail, delegate->layouts[0], number, fault)))
        return -1;
    return 0;
}

void delegate_release(struct launcher_state *state, struct delegate *delegate)
{
    if (!delegate || --delegate->holds)
        return;
    for (size_t i = delegate->grant->entry_count + 1; i-- > 0;)
        if (delegate->layouts[i])
            layout_free(state, delegate->layouts[i], delegate->grant->number + (uint32_t)i);
    free(take_pointer(&delegate->layouts));
    list_free(&delegate->environment);
    delegate_release(state, delegate->parent);
}

/* Parents come first, so a mask that a stage's watch has added goes down a whole chain at once. */
size_t delegates_restore(struct launcher_state *state)
{
    int shared = state->mounts.tmpfs;
    size_t overmounts = 0;

    for (size_t i = 0; i < state->delegate_count; i++) {
        const struct delegate *delegate = state->delegates[i];
        for (size_t k = 0; delegate->layouts && k <= delegate->grant->entry_count; k++) {
            struct layout *layout = delegate->layouts[k];
            if (!layout)
                continue;
            if (layout->plan.inherited != layout->plan.parent->overmount_count) {
                inherit_overmounts(&layout->plan);
                plan_merge_overmounts(&layout->plan);
            }
            state->mounts.tmpfs = layout->tmpfs;
            clones_restore_layout(state, layout);
            overmounts += layout->plan.overmount_count;
        }
    }
    state->mounts.tmpfs = shared;
    return overmounts;
}
