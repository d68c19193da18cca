/* Mounting what a layout shows into an empty sandbox. Mount points are only ever made in the
 * capsule's own file systems, never in a scope. */
#include "broker/launcher/launcher.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>

#include "broker/launcher/delegate/delegate.h"
#include "broker/launcher/homes.h"
#include "capsule/bwrap.h"
#include "proto/path.h"
#include "proto/places.h"

#define PINS CAPSULE_FOLDER "/pins"

enum {
    TARGET_FILE,
    TARGET_FOLDER,
    /* Also makes the folders on the way unwritable, so that a write beside a scope fails rather
     * than vanishing with the capsule's home or /tmp. */
    TARGET_SEALED = 2,
};

static bool is_mounted(const struct sandbox *sandbox, const struct point *point)
{
    return point->shown != MOUNTED_NOT && (!point->is_added || sandbox->is_agents) &&
           (point->is_runtime || !sandbox->layout->plan.grant->fds_only);
}

/* Whether a path is at or below a mounted point; with `strictly`, only below. */
static bool mounted_around(const struct sandbox *sandbox, const char *path, bool strictly)
{
    const struct plan *plan = &sandbox->layout->plan;

    for (size_t i = 0; i < plan->point_count; i++)
        if (is_mounted(sandbox, &plan->points[i]) && path_below(path, plan->points[i].path) &&
            !(strictly && equal(path, plan->points[i].path)))
            return true;
    return false;
}

/* What is made at such a path outlives the capsule, unless it is noted for removal. */
static const char *in_kept_home(const struct launcher_state *state, const struct sandbox *sandbox,
                                const char *path)
{
    const char *rest = sandbox->keeps_home ? path_below(path, state->user.home) : NULL;
    return rest && *rest ? rest + (*rest == '/') : NULL;
}

/* A file that is empty and has no permissions is a mount point that was never noted. */
static bool is_stray_mount_point(int at)
{
    struct stat status;
    return fstat(at, &status) == 0 && status.st_mode == S_IFREG && !status.st_size;
}

static int make_mount_point(const struct launcher_state *state, const struct sandbox *sandbox,
                            const char *path, unsigned target)
{
    AUTO_FREE char *components = xstrdup(path + 1);
    int at = mount_locate(sandbox->root, components);

    if ((at < 0 && errno != ENOENT) || mounted_around(sandbox, path, true))
        return at;
    const char *kept = in_kept_home(state, sandbox, path);
    if (kept && (at < 0 || is_stray_mount_point(at)) &&
        home_note(sandbox->grant->home_name, kept) < 0) {
        close_fd(&at);
        return -1;
    }
    if (at >= 0)
        return at;
    bool seals = target & TARGET_SEALED && !kept;
    identity_create_as_capsule(&state->mounts, true);
    at = mount_locate(sandbox->root, "");
    for (char *rest = components, *name; at >= 0 && (name = strsep(&rest, "/"));) {
        AUTO_CLOSE int parent = at;
        seals &= name[0] != '.'; /* programs expect to add to ~/.config and its like */
        if (rest || target & TARGET_FOLDER)
            mkdirat(parent, name, seals ? 0555 : 0755);
        else
            mknodat(parent, name, S_IFREG | (kept ? 0600 : 0), 0);
        at = mount_locate(parent, name);
    }
    int cause = errno;
    identity_create_as_capsule(&state->mounts, false);
    errno = cause;
    return at;
}

static int attach(struct launcher_state *state, const struct sandbox *sandbox, int tree,
                  const char *path, unsigned sealed, struct fault *fault)
{
    struct stat status;

    if (tree < 0 || fstat(tree, &status) < 0)
        return fail_errno(fault, "cannot mount %s", path);
    AUTO_CLOSE int at =
        make_mount_point(state, sandbox, path, sealed | (S_ISDIR(status.st_mode) != 0));
    if (at >= 0)
        mounts_enter(&state->mounts, sandbox->namespace);
    if (at < 0 || mount_attach(tree, at) < 0)
        return fail_errno(fault, "cannot mount %s in the capsule", path);
    return 0;
}

bool populate_covers(const struct sandbox *sandbox, const char *path)
{
    return mounted_around(sandbox, path, false);
}

int populate_folder(const struct launcher_state *state, const struct sandbox *sandbox,
                    const char *path, bool sealed)
{
    return make_mount_point(state, sandbox, path, TARGET_FOLDER | (sealed ? TARGET_SEALED : 0));
}

int populate_attach(struct launcher_state *state, const struct sandbox *sandbox, int tree,
                    const char *path, struct fault *fault)
{
    return attach(state, sandbox, tree, path, 0, fault);
}

static int attach_host(struct launcher_state *state, const struct sandbox *sandbox,
                       const char *real, const char *path, bool read_only, struct fault *fault)
{
    AUTO_CLOSE int tree = mounts_clone_host(&state->mounts, real, read_only, true, fault);
    return tree < 0 ? -1 : attach(state, sandbox, tree, path, 0, fault);
}

static int attach_point(struct launcher_state *state, const struct sandbox *sandbox,
                        const struct point *point, struct fault *fault)
{
    AUTO_CLOSE int tree = template_clone_shown(&state->mounts, &sandbox->layout->plan, point);

    if (tree >= 0 && state->write_revoked && mount_set_read_only(tree, true, true) < 0)
        close_fd(&tree);
    if (attach(state, sandbox, tree, point->path, point->is_runtime ? 0 : TARGET_SEALED, fault) < 0)
        return -1;
    clones_add(state, sandbox, point, take_fd(&tree));
    return 0;
}

/* The witness knows a scope by its path, so the folders above it in the capsule's home or /tmp must
 * keep their names. No mount point can be renamed, and a clone of a folder becomes one when the
 * next is stacked on it; populate_pins() stacks the last. Those above `pinned` are done already. */
static int pin_folders_above(struct launcher_state *state, const struct sandbox *sandbox,
                             const char *path, const char *pinned, struct fault *fault)
{
    AUTO_FREE char *folder = xstrdup(path);
    struct stat root, status;

    for (char *slash; (slash = strrchr(folder, '/')) != folder;) {
        *slash = '\0';
        if (pinned && path_below(pinned, folder))
            break;
        if (mounted_around(sandbox, folder, false))
            continue;
        AUTO_CLOSE int at = mount_locate(sandbox->root, folder + 1);
        if (at < 0 || fstat(at, &status) < 0 || fstat(sandbox->root, &root) < 0)
            return fail_errno(fault, "cannot pin %s in the capsule", folder);
        if (status.st_dev == root.st_dev || mount_is_root(at) || mount_is_read_only(at))
            continue;
        mounts_enter(&state->mounts, sandbox->namespace);
        AUTO_CLOSE int tree = mount_clone_alone(at);
        if (attach(state, sandbox, tree, PINS, 0, fault) < 0)
            return -1;
    }
    return 0;
}

int populate_pins(struct launcher_state *state, const struct sandbox *sandbox, struct fault *fault)
{
    mounts_enter(&state->mounts, state->mounts.templates);
    AUTO_CLOSE int pins = mount_clone(sandbox->layout->pins, true);
    return attach(state, sandbox, pins, PINS, 0, fault);
}

static int attach_home(struct launcher_state *state, struct sandbox *sandbox, const char *name,
                       struct fault *fault)
{
    mounts_enter(&state->mounts, state->mounts.host);
    int folder = home_open(state->survey.grant->site.state, name, fault);
    if (folder < 0 || scratch_measure(&state->scratch, folder, "the kept home", fault) < 0)
        return -1;
    AUTO_FREE char *path = xformat("%s/homes/%s", state->survey.grant->site.state, name);
    AUTO_FREE char *real = path_resolve(path);

    sandbox->keeps_home = true;
    return attach_host(state, sandbox, real, state->user.home, false, fault);
}

/* Settings that the host has at the same place are an administrator's, and stay. */
static int write_agent_settings(int etc, const Portero__Grant *grant, struct fault *fault)
{
    for (size_t i = 0; i < grant->n_etc_files; i++) {
        const Portero__EtcFile *file = grant->etc_files[i];
        AUTO_FREE char *folder = xstrndup(file->name, strcspn(file->name, "/"));
        mkdirat(etc, folder, 0755);
        AUTO_CLOSE int fd = open_resolved(etc, file->name, O_WRONLY | O_CREAT | O_EXCL, 0644,
                                          RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
        if (fd < 0 ? errno != EEXIST && errno != EXDEV
                   : write_all(fd, file->text, strlen(file->text)) < 0)
            return fail_errno(fault, "cannot write the capsule's /etc/%s", file->name);
    }
    return 0;
}

static int attach_own(struct launcher_state *state, const struct sandbox *sandbox,
                      const Portero__StartCapsule *order, struct fault *fault)
{
    static const char *const own[][2] = {{"bin/portero", CAPSULE_BIN "/portero"},
                                         {"lib/portero", CAPSULE_LIB}};

    if (trust_write(state, sandbox, order->authority, fault) < 0)
        return -1;
    /* A jail with its agent's layout shares its /etc. */
    bool shares = sandbox->grant != sandbox->layout->plan.grant;
    if (!shares && etc_write_hosts(sandbox->layout->etc, order->hosts) < 0)
        return fail_errno(fault, "cannot write the capsule's own files");
    if (!sandbox->grant->is_jail &&
        write_agent_settings(sandbox->layout->etc, state->setup->grant, fault) < 0)
        return -1;

    mounts_enter(&state->mounts, state->mounts.templates);
    AUTO_CLOSE int etc = mount_clone(sandbox->layout->etc, false);
    if (attach(state, sandbox, etc, "/etc", 0, fault) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(own); i++) {
        AUTO_FREE char *path = path_join(state->prefix, own[i][0]);
        if (attach_host(state, sandbox, path, own[i][1], true, fault) < 0)
            return -1;
    }
    return 0;
}

/* The system's folders and toolchains are not walked, so only a path that is named gets a mask. */
static int hide_if_shown(struct launcher_state *state, struct sandbox *sandbox, const char *path,
                         struct fault *fault)
{
    bool shown = place_is_system(path) || path_below(path, "/etc") ||
                 programs_show(&sandbox->layout->programs, path);
    AUTO_CLOSE int at =
        shown && !mounted_around(sandbox, path, false) ? mount_locate(sandbox->root, path + 1) : -1;
    if (at < 0)
        return 0;
    AUTO_CLOSE int mask = mounts_mask(&state->mounts, at, false);
    list_add(&sandbox->hidden, path);
    return attach(state, sandbox, mask, path, 0, fault);
}

static int attach_scopes(struct launcher_state *state, struct sandbox *sandbox, struct fault *fault)
{
    const struct plan *plan = &sandbox->layout->plan;
    const char *pinned = NULL;

    for (size_t i = 0; i < plan->point_count; i++) {
        const struct point *point = &plan->points[i];
        if (mounted_around(sandbox, point->path, true) || (state->revoked && !point->is_runtime))
            continue;
        if (!is_mounted(sandbox, point)) {
            if (hide_if_shown(state, sandbox, point->path, fault) < 0)
                return -1;
            continue;
        }
        if (attach_point(state, sandbox, point, fault) < 0 ||
            pin_folders_above(state, sandbox, point->path, pinned, fault) < 0)
            return -1;
        pinned = point->path;
    }
    return 0;
}

/* A scope may lie in a system folder, which a sub-agent is shown without that scope's masks. */
static int hide_as_ancestors_do(struct launcher_state *state, struct sandbox *sandbox,
                                struct fault *fault)
{
    for (const struct plan *plan = sandbox->layout->plan.parent; plan; plan = plan->parent)
        for (size_t i = 0; i < plan->overmount_count; i++)
            if (overmount_effective(plan, &plan->overmounts[i]) == OVERMOUNT_MASK &&
                hide_if_shown(state, sandbox, plan->overmounts[i].path, fault) < 0)
                return -1;
    return 0;
}

static int hide_named(struct launcher_state *state, struct sandbox *sandbox, struct grant *naming,
                      struct fault *fault)
{
    size_t count = 0;
    AUTO_FREE struct scope **named = grant_scopes(naming, &count);

    for (size_t i = 0; i < count + state->survey.guard_count; i++) {
        const char *path = i < count ? named[i]->real : state->survey.guards[i - count].path;
        if (path && guard_path(sandbox->layout->plan.grant, path, true).kind == GUARD_DENY &&
            hide_if_shown(state, sandbox, path, fault) < 0)
            return -1;
    }
    return 0;
}

static int hide_unwalked(struct launcher_state *state, struct sandbox *sandbox, struct fault *fault)
{
    for (const struct delegate *each = sandbox->delegate; each; each = each->parent)
        if (hide_named(state, sandbox, each->grant, fault) < 0)
            return -1;
    return hide_named(state, sandbox, state->survey.grant, fault) < 0
               ? -1
               : hide_as_ancestors_do(state, sandbox, fault);
}

/* Adds a symbolic link from a path as the user wrote it to its real path. It is a convenience, so
 * a failure is ignored. */
static void add_alias(const struct launcher_state *state, const struct sandbox *sandbox,
                      const char *path, const char *real)
{
    if (!path || !real || equal(path, real) || mounted_around(sandbox, path, false))
        return;
    AUTO_FREE char *parent = path_parent(path);
    AUTO_CLOSE int folder = make_mount_point(state, sandbox, parent, TARGET_FOLDER);
    identity_create_as_capsule(&state->mounts, true);
    const char *kept = in_kept_home(state, sandbox, path);
    if (symlinkat(real, folder, path_name(path)) == 0 && kept &&
        home_note(sandbox->grant->home_name, kept) < 0)
        unlinkat(folder, path_name(path), 0);
    identity_create_as_capsule(&state->mounts, false);
}

static void add_aliases(const struct launcher_state *state, const struct sandbox *sandbox)
{
    const struct grant *grant = sandbox->layout->plan.grant;

    add_alias(state, sandbox, grant->site.home, state->user.home);
    for (size_t i = 0; i < grant->runtime_count; i++)
        add_alias(state, sandbox, grant->runtime[i].path, grant->runtime[i].real);
    for (size_t i = 0; i < grant->entry_count; i++)
        for (size_t k = 0; k < grant->entries[i].scope_count; k++)
            add_alias(state, sandbox, grant->entries[i].scopes[k].path,
                      grant->entries[i].scopes[k].real);
}

static int attach_listeners(struct launcher_state *state, const struct sandbox *sandbox,
                            const Portero__StartCapsule *order, struct fault *fault)
{
    for (size_t i = 0; i < order->n_listeners; i++) {
        if (order->listeners[i]->port)
            continue;
        AUTO_FREE char *bound = xformat(CAPSULE_LISTENER_FORMAT, i);
        AUTO_CLOSE int socket = mount_locate(sandbox->root, bound + 1);
        mounts_enter(&state->mounts, sandbox->namespace);
        AUTO_CLOSE int tree = mount_clone(socket, false);
        const char *path = order->listeners[i]->address;
        /* In a scope it can only be mounted over the host's socket, which may not be there yet; and
         * a path through a link has a listener of its own at its target. */
        if (attach(state, sandbox, tree, path, 0, fault) < 0 && fault->code != ELOOP &&
            fault->code != ENOTDIR && !mounted_around(sandbox, path, true))
            return -1;
    }
    return 0;
}

static int attach_scratch(struct launcher_state *state, const struct sandbox *sandbox,
                          struct fault *fault)
{
    const char *cwd = state->survey.grant->site.cwd;
    const struct {
        const char *path;
        mode_t mode;
    } places[] = {{bwrap_shows_by_accident(cwd) ? cwd : NULL, 0555},
                  {"/tmp", 0755},
                  {"/var/tmp", 0755},
                  {"/dev/shm", 0755},
                  {state->user.home, 0700}};

    for (size_t i = 0; i < COUNT(places); i++)
        if (places[i].path &&
            scratch_attach(&state->scratch, &state->mounts, sandbox->bwrap, sandbox->root,
                           sandbox->namespace, places[i].path, places[i].mode) < 0)
            return fail(fault, "cannot make the capsule's %s: %s", places[i].path,
                        errno == ENOSPC ? "the run has used up its limits.scratchMiB"
                                        : strerror(errno));
    return 0;
}

/* The folders above the home were made writable. */
static void seal_above_home(const struct launcher_state *state, const struct sandbox *sandbox)
{
    AUTO_FREE char *path = xstrdup(state->user.home);

    identity_create_as_capsule(&state->mounts, true);
    for (char *slash; (slash = strrchr(path, '/')) != path;) {
        *slash = '\0';
        if ((starts_with(path, "/tmp/") || starts_with(path, "/var/tmp/")) &&
            fchmodat(sandbox->root, path + 1, 0555, 0) < 0)
            break;
    }
    identity_create_as_capsule(&state->mounts, false);
}

static int set_root_read_only(struct launcher_state *state, const struct sandbox *sandbox,
                              bool read_only)
{
    AUTO_CLOSE int etc = mount_locate(sandbox->root, "etc");

    mounts_enter(&state->mounts, sandbox->namespace);
    if (!mounted_around(sandbox, "/etc", false) && mount_set_read_only(etc, read_only, false) < 0)
        return -1;
    return mount_set_read_only(sandbox->root, read_only, false);
}

int populate_sandbox(struct launcher_state *state, struct sandbox *sandbox,
                     const Portero__StartCapsule *order, struct fault *fault)
{
    const char *home = sandbox->grant->home_name;

    /* First, while no scope can be in their way. */
    if (attach_scratch(state, sandbox, fault) < 0)
        return -1;
    seal_above_home(state, sandbox);
    if ((home && attach_home(state, sandbox, home, fault) < 0) ||
        attach_own(state, sandbox, order, fault) < 0 ||
        populate_programs(state, sandbox, fault) < 0 || attach_scopes(state, sandbox, fault) < 0 ||
        populate_replacements(state, sandbox, fault) < 0 ||
        populate_pins(state, sandbox, fault) < 0 || hide_unwalked(state, sandbox, fault) < 0 ||
        attach_listeners(state, sandbox, order, fault) < 0)
        return -1;
    AUTO_CLOSE UNUSED int cwd =
        make_mount_point(state, sandbox, order->cwd, TARGET_FOLDER | TARGET_SEALED);
    add_aliases(state, sandbox);
    AUTO_CLOSE int dev = mount_locate(sandbox->root, "dev"); /* a tmpfs too, of bwrap's */
    if (set_root_read_only(state, sandbox, true) < 0 || mount_set_read_only(dev, true, false) < 0)
        return fail_errno(fault, "cannot make the capsule's root read-only");
    return 0;
}

int populate_point(struct launcher_state *state, struct sandbox *sandbox, const char *path,
                   struct fault *fault)
{
    const struct point *point = plan_point_of(&sandbox->layout->plan, path);

    if (!is_mounted(sandbox, point))
        return 0;
    set_root_read_only(state, sandbox, false);
    int result = attach_point(state, sandbox, point, fault);
    /* Which fails if the capsule has opened a file there for writing meanwhile. */
    if (set_root_read_only(state, sandbox, true) < 0)
        die("the capsule writes outside its scratch space, so the run ends");
    if (result == 0 && (pin_folders_above(state, sandbox, path, NULL, fault) < 0 ||
                        populate_pins(state, sandbox, fault) < 0))
        die("%s, so the run ends", fault->text);
    return result;
}
