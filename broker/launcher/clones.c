/* The clones of templates that are mounted in capsules or held by the broker: restoring their
 * overmounts, and revoking them as far as the kernel allows. */
#include "broker/launcher/launcher.h"

#include <sys/stat.h>

#include "broker/launcher/delegate/delegate.h"
#include "broker/launcher/locked.h"
#include "broker/launcher/stage/stage.h"

enum {
    MAX_HANDED_OUT = 512
};

static struct clone *add(struct launcher_state *state, struct layout *layout, const char *path,
                         int tree)
{
    struct clone *clone = APPEND(state->clones, state->clone_count);
    *clone = (struct clone){{xstrdup(path), tree, state->mounts.templates}, .layout = layout};
    return clone;
}

void clones_add(struct launcher_state *state, const struct sandbox *sandbox,
                const struct point *point, int tree)
{
    struct clone *clone = add(state, sandbox->layout, point->path, tree);
    clone->mounted.namespace = sandbox->namespace;
    clone->capsule = sandbox->bwrap;
    clone->revocable = !point->is_runtime;
}

/* A folder gets a namespace of its own, in which its masks can be mounted again. */
static int clone_for_broker(struct mounts *mounts, const struct plan *plan, const char *path,
                            bool writable, int *namespace)
{
    AUTO_CLOSE int tree = template_clone(mounts, plan, path, writable);
    struct stat status;

    if (tree < 0 || fstat(tree, &status) < 0)
        return -1;
    return S_ISDIR(status.st_mode) ? locked_tree_new(mounts, tree, namespace) : take_fd(&tree);
}

const struct mounted_tree *clones_hand_out(struct launcher_state *state,
                                           const Portero__OpenTree *order, struct fault *fault)
{
    struct layout *layout = layout_get(state, order->jail, fault);
    size_t handed_out = 0;

    if (!layout)
        return NULL;
    const struct point *point = plan_point_of(&layout->plan, order->path);
    /* A sub-agent's point may be wider than its scope; see delegate/layout.c. */
    const char *path = point && !order->exactly && !layout->plan.parent ? point->path : order->path;
    if (delegate_lacks_masks(&layout->plan, path)) {
        fault_set(fault, 0,
                  "a sub-agent's \"deny\" or \"protect\" cannot be kept in the folder %s, which is "
                  "not mounted; ask for its files one by one",
                  path);
        fault->code = EACCES;
        return NULL;
    }
    for (size_t i = 0; i < state->clone_count; i++) {
        const struct clone *clone = &state->clones[i];
        handed_out += !clone->capsule;
        if (!clone->capsule && clone->layout == layout && clone->writable == order->writable &&
            equal(clone->mounted.path, path))
            return &clone->mounted;
    }

    int namespace = state->mounts.templates;
    errno = EMFILE;
    int tree =
        handed_out < MAX_HANDED_OUT + 2 * layout->plan.point_count
            ? clone_for_broker(&state->mounts, &layout->plan, path, order->writable, &namespace)
            : -1;
    if (tree < 0) {
        fault_set(fault, errno, "cannot open %s", path);
        return NULL;
    }
    struct clone *clone = add(state, layout, path, tree);
    clone->mounted.namespace = namespace;
    clone->writable = clone->revocable = order->writable;
    return &clone->mounted;
}

int clones_relocate(struct launcher_state *state, const struct sandbox *sandbox)
{
    for (size_t i = 0; i < state->clone_count; i++) {
        struct mounted_tree *mounted = &state->clones[i].mounted;
        if (state->clones[i].capsule != sandbox->bwrap)
            continue;
        close(mounted->root);
        mounted->root = mount_locate(sandbox->root, mounted->path + 1);
        if (mounted->root < 0 || !mount_is_root(mounted->root))
            return -1;
    }
    return 0;
}

void clones_forget(struct launcher_state *state, pid_t capsule)
{
    size_t kept = 0;

    for (size_t i = 0; i < state->clone_count; i++) {
        struct clone clone = state->clones[i];
        if (clone.capsule == capsule) {
            close(clone.mounted.root);
            free((char *)clone.mounted.path);
        } else {
            state->clones[kept++] = clone;
        }
    }
    state->clone_count = kept;
}

/* Their masks are locked, and so stay on a folder that someone still holds. */
void clones_forget_handed_out(struct launcher_state *state, const struct layout *layout)
{
    for (size_t i = state->clone_count; i-- > 0;) {
        struct clone *clone = &state->clones[i];
        if (clone->layout != layout)
            continue;
        close(clone->mounted.root);
        if (clone->mounted.namespace != state->mounts.templates)
            close(clone->mounted.namespace);
        free((char *)clone->mounted.path);
        *clone = state->clones[--state->clone_count];
    }
}

void clones_restore_layout(struct launcher_state *state, struct layout *layout)
{
    const struct plan *plan = &layout->plan;
    struct fault fault;
    bool lost = false;

    /* A clone loses an overmount exactly when its template does, so only that is checked. */
    for (size_t i = 0; i < plan->point_count; i++) {
        struct mounted_tree guarded = {plan->points[i].path, plan->points[i].guarded,
                                       state->mounts.templates};
        lost |= guarded.root >= 0 && overmounts_restore(&state->mounts, plan, &guarded) != 0;
    }
    for (size_t i = 0; lost && i < state->clone_count; i++) {
        const struct clone *clone = &state->clones[i];
        if (clone->layout == layout &&
            overmounts_restore(&state->mounts, plan, &clone->mounted) < 0)
            die("cannot mask a replaced file in %s again, so the run ends", clone->mounted.path);
    }
    mounts_leave(&state->mounts);
    if (lost && layout_pin(state, layout, &fault) < 0)
        die("%s, so the run ends", fault.text);
}

/* These masks lie on the system's folders and the programs, which have no template. */
static size_t hide_again(struct launcher_state *state, const struct sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->hidden.count; i++) {
        const char *path = sandbox->hidden.items[i];
        AUTO_CLOSE int at = mount_locate(sandbox->root, path + 1);
        if (at < 0 || mount_is_root(at) || populate_covers(sandbox, path))
            continue;
        AUTO_CLOSE int mask = mounts_mask(&state->mounts, at, false);
        mounts_enter(&state->mounts, sandbox->namespace);
        if ((mask < 0 || mount_attach(mask, at) < 0) && errno != ENOENT)
            die("cannot mask the replaced %s again, so the run ends", path);
        mounts_leave(&state->mounts);
    }
    return sandbox->hidden.count;
}

size_t clones_restore(struct launcher_state *state)
{
    size_t overmounts = hide_again(state, &state->agent);

    for (size_t i = 0; i < state->jail_count; i++)
        overmounts += hide_again(state, &state->jails[i]);
    for (size_t i = 0; i <= state->survey.grant->entry_count; i++) {
        if (state->layouts[i]) {
            overmounts += stage_watch(&state->mounts, &state->layouts[i]->plan);
            clones_restore_layout(state, state->layouts[i]);
            overmounts += state->layouts[i]->plan.overmount_count;
        }
    }
    return overmounts;
}

/* Nothing is unmounted, as that would strip the masks from a tree that a process still holds.
 * Making a tree read-only fails while a file in it is open for writing. */
int clones_revoke(struct launcher_state *state, bool reading_too, struct fault *fault)
{
    int result = 0;

    state->write_revoked = true;
    state->revoked |= reading_too;
    for (size_t i = 0; i < state->clone_count; i++) {
        const struct mounted_tree *mounted = &state->clones[i].mounted;
        /* A runtime folder stays readable, but may lie in a writable scope, or have one in it. */
        if (!state->clones[i].revocable && !state->clones[i].capsule)
            continue;
        mounts_enter(&state->mounts, mounted->namespace);
        if (mount_set_read_only(mounted->root, true, true) < 0)
            result =
                fail(fault,
                     "revoked, but %s stays writable, as a file in it is open; use `portero stop`",
                     mounted->path);
        if (!reading_too || !state->clones[i].capsule || !state->clones[i].revocable)
            continue;
        AUTO_CLOSE int mask = mounts_mask(&state->mounts, mounted->root, false);
        mounts_enter(&state->mounts, mounted->namespace);
        if (mask < 0 || mount_attach(mask, mounted->root) < 0)
            result = fail_errno(fault, "cannot mask %s", mounted->path);
    }
    mounts_leave(&state->mounts);
    return result;
}
