/* The clones in use, in capsules and in the broker's hands: keeping their covers on, and taking
 * them back as far as the kernel allows. */
#include "broker/launcher/launcher.h"

#include <sys/stat.h>

#include "broker/launcher/locked.h"

enum {
    MAX_HANDED_OUT = 512
};

static struct placed *add(struct launcher_state *state, struct layout *layout, const char *path,
                          int tree)
{
    struct placed *placed = APPEND(state->placed, state->placed_count);
    *placed = (struct placed){{xstrdup(path), tree, state->mounts.stage}, .layout = layout};
    return placed;
}

void placed_add(struct launcher_state *state, const struct room *room, const struct point *point,
                int tree)
{
    struct placed *placed = add(state, room->layout, point->path, tree);
    placed->instance.namespace = room->namespace;
    placed->capsule = room->bwrap;
    placed->revocable = !point->is_runtime;
}

/* A folder gets a namespace of its own, in which its masks can be mounted again. */
static int clone_for_broker(struct mounts *mounts, const struct plan *plan, const char *path,
                            bool writable, int *namespace)
{
    AUTO_CLOSE int tree = stage_clone(mounts, plan, path, writable);
    struct stat status;

    if (tree < 0 || fstat(tree, &status) < 0)
        return -1;
    return S_ISDIR(status.st_mode) ? locked_tree_new(mounts, tree, namespace) : take_fd(&tree);
}

const struct instance *placed_hand_out(struct launcher_state *state, const Portero__OpenTree *order,
                                       struct fault *fault)
{
    struct layout *layout = layout_get(state, order->jail, fault);
    size_t handed_out = 0;

    if (!layout)
        return NULL;
    const struct point *point = plan_point_of(&layout->plan, order->path);
    const char *path = point && !order->exactly ? point->path : order->path;
    for (size_t i = 0; i < state->placed_count; i++) {
        const struct placed *placed = &state->placed[i];
        handed_out += !placed->capsule;
        if (!placed->capsule && placed->layout == layout && placed->writable == order->writable &&
            equal(placed->instance.path, path))
            return &placed->instance;
    }

    int namespace = state->mounts.stage;
    errno = EMFILE;
    int tree =
        handed_out < MAX_HANDED_OUT + 2 * layout->plan.point_count
            ? clone_for_broker(&state->mounts, &layout->plan, path, order->writable, &namespace)
            : -1;
    if (tree < 0) {
        fault_set(fault, errno, "cannot open %s", path);
        return NULL;
    }
    struct placed *placed = add(state, layout, path, tree);
    placed->instance.namespace = namespace;
    placed->writable = placed->revocable = order->writable;
    return &placed->instance;
}

int placed_relocate(struct launcher_state *state, const struct room *room)
{
    for (size_t i = 0; i < state->placed_count; i++) {
        struct instance *instance = &state->placed[i].instance;
        if (state->placed[i].capsule != room->bwrap)
            continue;
        close(instance->root);
        instance->root = mount_locate(room->root, instance->path + 1);
        if (instance->root < 0 || !mount_is_root(instance->root))
            return -1;
    }
    return 0;
}

void placed_forget(struct launcher_state *state, pid_t capsule)
{
    size_t kept = 0;

    for (size_t i = 0; i < state->placed_count; i++) {
        struct placed placed = state->placed[i];
        if (placed.capsule == capsule) {
            close(placed.instance.root);
            free((char *)placed.instance.path);
        } else {
            state->placed[kept++] = placed;
        }
    }
    state->placed_count = kept;
}

static void mend_layout(struct launcher_state *state, struct layout *layout)
{
    const struct plan *plan = &layout->plan;
    struct fault fault;
    bool lost = false;

    /* Every clone loses a cover when the staged tree does, so that is the only one to look at. */
    for (size_t i = 0; i < plan->point_count; i++) {
        struct instance staged = {plan->points[i].path, plan->points[i].staged,
                                  state->mounts.stage};
        lost |= staged.root >= 0 && stage_mend(&state->mounts, plan, &staged) != 0;
    }
    for (size_t i = 0; lost && i < state->placed_count; i++) {
        const struct placed *placed = &state->placed[i];
        if (placed->layout == layout && stage_mend(&state->mounts, plan, &placed->instance) < 0)
            die("cannot mask a replaced file in %s again, so the run ends", placed->instance.path);
    }
    mounts_leave(&state->mounts);
    if (lost && layout_hold(state, layout, &fault) < 0)
        die("%s, so the run ends", fault.text);
}

size_t placed_mend(struct launcher_state *state)
{
    size_t covers = 0;

    for (size_t i = 0; i <= state->survey.grant->entry_count; i++) {
        if (state->layouts[i]) {
            mend_layout(state, state->layouts[i]);
            covers += state->layouts[i]->plan.cover_count;
        }
    }
    return covers;
}

/* Never by unmounting: that would strip the masks from a tree in which some process still stands.
 * Making a tree read-only fails while a file in it is open for writing. */
int placed_withdraw(struct launcher_state *state, bool reading_too, struct fault *fault)
{
    int result = 0;

    state->write_withdrawn = true;
    state->withdrawn |= reading_too;
    for (size_t i = 0; i < state->placed_count; i++) {
        const struct instance *instance = &state->placed[i].instance;
        if (!state->placed[i].revocable)
            continue;
        mounts_enter(&state->mounts, instance->namespace);
        if (mount_set_read_only(instance->root, true, true) < 0)
            result =
                fail(fault,
                     "revoked, but %s stays writable, as a file in it is open; use `portero stop`",
                     instance->path);
        if (!reading_too || !state->placed[i].capsule)
            continue;
        AUTO_CLOSE int mask = mounts_mask(&state->mounts, instance->root, false);
        mounts_enter(&state->mounts, instance->namespace);
        if (mask < 0 || mount_attach(mask, instance->root) < 0)
            result = fail_errno(fault, "cannot cover %s", instance->path);
    }
    mounts_leave(&state->mounts);
    return result;
}
