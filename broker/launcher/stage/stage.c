/* Making, resuming and locking a stage. Its folder is the caller's own, and no capsule sees it. */
#include "broker/launcher/stage/stage.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <time.h>

#include "broker/launcher/grant/encode.h"
#include "broker/launcher/launcher.h"
#include "broker/shared/changes.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/wire.h"

/* Above the uids that are made from a pid; see identity.c. */
enum {
    FIRST_STAGE_UID = 0x71000000,
    STAGE_UIDS = 0x08000000,
};

static int by_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void add_writable(struct list *paths, const struct grant *grant)
{
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++) {
        for (size_t i = 0; entry->tool == TOOL_FS_WRITE && i < entry->scope_count; i++)
            if (entry->scopes[i].real)
                list_add(paths, entry->scopes[i].real);
        if (entry->jail)
            add_writable(paths, entry->jail);
    }
}

/* Under root a layer's files belong to the capsule's uid, since the state folder's file system may
 * have no idmapped mounts. So every run of a named stage has the same uid. */
static uid_t uid_of_stage(const char *state, const char *name)
{
    AUTO_FREE char *real = path_resolve(state), *path = path_join(real, name);
    uint8_t hash[crypto_hash_sha256_BYTES];
    uint32_t number;

    crypto_hash_sha256(hash, (const uint8_t *)path, strlen(path));
    memcpy(&number, hash, sizeof(number));
    return FIRST_STAGE_UID + number % STAGE_UIDS;
}

struct stage *stage_new(struct mounts *mounts, struct grant *grant, const char *name)
{
    struct stage *stage = xcalloc(1, sizeof(*stage));
    AUTO_LIST struct list paths = {0};

    *stage = (struct stage){.set = -1};
    add_writable(&paths, grant);
    if (paths.count)
        qsort(paths.items, paths.count, sizeof(*paths.items), by_text);
    for (size_t i = 0; i < paths.count; i++)
        if (!stage_root_of(stage, paths.items[i]))
            *APPEND(stage->roots, stage->root_count) =
                (struct stage_root){xstrdup(paths.items[i]), .layer = -1, .tree = -1};
    if (mounts->idmapped && *name)
        mounts->capsule_uid = mounts->capsule_gid = uid_of_stage(grant->site.state, name);
    return stage;
}

void stage_note_name(struct stage *stage, const struct point *point, const char *path, ino_t inode)
{
    if (stage && stage->set < 0 && point->can_write)
        notes_add(&stage->names, path, inode, 0);
}

static const char *difference(const struct stage *stage, const struct grant *grant,
                              const StageLayout *layout)
{
    bool same = layout->n_roots == stage->root_count;

    for (size_t i = 0; same && i < stage->root_count; i++)
        same = equal(layout->roots[i]->path, stage->roots[i].path);
    if (!same)
        return "other writable scopes";
    same = layout->n_deny == grant->deny.count;
    for (size_t i = 0; same && i < layout->n_deny; i++)
        same = equal(layout->deny[i], grant->deny.items[i]);
    if (!same)
        return "other \"deny\" patterns";
    return layout->stages_protected == grant->stages_protected ? NULL : "other MCP servers";
}

/* Returns 1 if the stage exists and fits this run, and 0 if it is new. */
static int take_layout(struct stage *stage, const struct grant *grant, int state, const char *id,
                       struct fault *fault)
{
    AUTO_FREE char *path = xformat(CHANGES_FOLDER "/%s/" LAYERS_FOLDER, id);
    AUTO_CLOSE int layers = mount_locate(state, path);
    AUTO_MESSAGE StageLayout *layout = layers < 0 ? NULL : layers_read_layout(layers);

    if (!layout)
        return errno == ENOENT ? 0 : fail_errno(fault, "cannot read %s in the state folder", path);
    const char *other = difference(stage, grant, layout);
    if (other)
        return fail(
            fault, "this stage was begun in %s with %s; apply or discard it, or name another stage",
            layout->n_roots ? layout->roots[0]->path : "no folder", other);
    for (size_t i = 0; i < stage->root_count; i++)
        stage->roots[i].is_copy = layout->roots[i]->is_copy;
    return 1;
}

/* Not synced, which would slow every start; neither is what an overlay holds. */
static int write_whole(int folder, const char *name, const void *bytes, size_t count)
{
    AUTO_CLOSE int file = openat(folder, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return file < 0 || write_all(file, bytes, count) < 0 ? -1
                                                         : renameat(folder, "draft", folder, name);
}

static int write_layout(const struct stage *stage, const struct grant *grant, int layers)
{
    StageLayout layout = PORTERO__STAGE_LAYOUT__INIT;
    AUTO_FREE Portero__StageLayout__Root *roots = xcalloc(stage->root_count + 1, sizeof(*roots));
    AUTO_FREE Portero__StageLayout__Root **each = xcalloc(stage->root_count + 1, sizeof(void *));

    for (size_t i = 0; i < stage->root_count; i++) {
        portero__stage_layout__root__init(each[i] = &roots[i]);
        roots[i].path = stage->roots[i].path;
        roots[i].is_copy = stage->roots[i].is_copy;
    }
    layout.roots = each;
    layout.n_roots = stage->root_count;
    layout.deny = grant->deny.items;
    layout.n_deny = grant->deny.count;
    layout.stages_protected = grant->stages_protected;
    AUTO_FREE uint8_t *bytes = xcalloc(portero__stage_layout__get_packed_size(&layout) + 1, 1);
    return write_whole(layers, LAYERS_LAYOUT, bytes, portero__stage_layout__pack(&layout, bytes));
}

static int lock_set(struct stage *stage, const struct plan *plan, const Portero__Setup *setup,
                    int state, struct fault *fault)
{
    ChangeSource source = PORTERO__CHANGE_SOURCE__INIT;
    AUTO_MESSAGE Portero__Grant *grant = grant_encode_resolved(plan->grant, fault);
    AUTO_LIST struct list scopes = {0};

    for (size_t i = 0; i < stage->root_count; i++)
        list_add(&scopes, stage->roots[i].path);
    source.run = setup->run;
    source.cwd = plan->grant->site.cwd;
    source.started_ns = plan->walked_at;
    source.scopes = scopes.items;
    source.n_scopes = scopes.count;
    source.grant = grant;
    source.staged = true;
    source.stage_name = setup->stage_name;
    source.system = setup->system;
    return !grant || (stage->set = changes_begin(state, &source, fault)) < 0 ? -1 : 0;
}

static int mount_copy(struct mounts *mounts, const struct stage_root *root)
{
    mounts_enter(mounts, mounts->host);
    AUTO_CLOSE int copy = mount_locate(root->layer, LAYER_COPY);
    return copy < 0 ? -1 : mount_clone_inert(copy, false);
}

static int open_root(struct mounts *mounts, const struct plan *plan, struct stage_root *root,
                     bool resumes, bool wants_copy, struct fault *fault)
{
    AUTO_CLOSE int lower = mounts_clone_host(mounts, root->path, false, true, fault);

    if (lower < 0)
        return -1;
    if (!resumes)
        root->is_copy = wants_copy || !overlay_suits(mounts, plan->survey->stage, root);
    if (!root->is_copy)
        root->tree = overlay_mount(mounts, root, lower);
    if (!resumes && root->tree < 0) {
        root->is_copy = true;
        if (copy_make(mounts, plan, root, lower, fault) < 0)
            return -1;
    }
    if (root->is_copy)
        root->tree = mount_copy(mounts, root);
    if (root->tree < 0 || mounts_keep(mounts, root->tree) < 0)
        return fail_errno(fault, "cannot mount the stage of %s", root->path);
    return 0;
}

static int open_roots(struct mounts *mounts, const struct plan *plan, const Portero__Setup *setup,
                      int layers, bool resumes, struct fault *fault)
{
    const char *wish = variable_find(setup->environment, setup->n_environment, "PORTERO_STAGE");
    struct stage *stage = plan->survey->stage;

    for (size_t i = 0; i < stage->root_count; i++) {
        AUTO_FREE char *name = xformat("%zu", i);
        struct stage_root *root = &stage->roots[i];
        if ((root->layer = place_open_folder(layers, name, fault)) < 0 ||
            open_root(mounts, plan, root, resumes, wish && equal(wish, "copy"), fault) < 0)
            return -1;
    }
    if (write_whole(layers, LAYERS_NAMES, stage->names.items,
                    stage->names.count * sizeof(struct note)) < 0 ||
        (!resumes && write_layout(stage, plan->grant, layers) < 0))
        return fail_errno(fault, "cannot write the stage in the state folder");
    notes_free(&stage->names);
    return 0;
}

/* The caller can write a stage's layers. Under the system broker, that must not change what an MCP
 * server with more rights than theirs finds in a folder that is not theirs. */
static int check_owners(const struct stage *stage, struct fault *fault)
{
    struct stat status;

    for (size_t i = 0; i < stage->root_count; i++)
        if (lstat(stage->roots[i].path, &status) < 0 || status.st_uid != geteuid())
            return fail(fault,
                        "cannot stage %s: it is not yours, and an MCP server of this profile has "
                        "rights that the agent lacks",
                        stage->roots[i].path);
    return 0;
}

/* File times advance in ticks. After this, whatever changes has a later time than `moment`. */
static void pass_moment(int64_t moment)
{
    while (clock_file_ns() <= moment && moment <= clock_wall_ns())
        nanosleep(&(struct timespec){.tv_nsec = 250000}, NULL);
}

int stage_open(struct mounts *mounts, struct plan *plan, const Portero__Setup *setup,
               struct fault *fault)
{
    struct stage *stage = plan->survey->stage;
    const struct grant *grant = plan->grant;
    AUTO_FREE char *id = changes_id(setup->run, setup->stage_name);
    int64_t moment = plan->walked_at;

    mounts_enter(mounts, mounts->host);
    AUTO_CLOSE int state = place_open_state(grant->site.state, fault);
    if (state < 0 || (setup->system && !grant->stages_protected && check_owners(stage, fault) < 0))
        return -1;
    /* Also before the lock, so that a refused run leaves the stage's `source` as it is. */
    if (take_layout(stage, grant, state, id, fault) < 0 ||
        lock_set(stage, plan, setup, state, fault) < 0)
        return -1;
    int resumes = take_layout(stage, grant, state, id, fault);
    if (resumes < 0)
        return -1;
    if (!resumes && changes_remove_tree(stage->set, LAYERS_FOLDER) < 0)
        return fail_errno(fault, "cannot remove the remains of %s in the state folder", id);

    AUTO_CLOSE int layers = place_open_folder(stage->set, LAYERS_FOLDER, fault);
    if (layers < 0 || open_roots(mounts, plan, setup, layers, resumes, fault) < 0) {
        if (!resumes) /* half a copy may have filled the disk */
            changes_remove_tree(stage->set, LAYERS_FOLDER);
        return -1;
    }
    for (size_t i = 0; i < stage->root_count; i++)
        if (stage->roots[i].is_copy && !resumes)
            moment = clock_wall_ns();
    if (resumes)
        plan_complete(plan);
    pass_moment(moment);
    return 0;
}
