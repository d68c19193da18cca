#include "broker/core/files.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>

#include "broker/core/launcher_link.h"
#include "broker/core/rights.h"
#include "proto/io.h"
#include "proto/path.h"

enum {
    MAX_LINKS = 40,
    WITHIN = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS
};

struct view_tree {
    uint32_t jail;
    char *path;
    bool writable;
    int fd;
};

static void deepen(const char **root, const struct scope *scopes, size_t count, const char *path)
{
    for (size_t i = 0; i < count; i++)
        if (scopes[i].real && path_below(path, scopes[i].real) &&
            (!*root || strlen(scopes[i].real) > strlen(*root)))
            *root = scopes[i].real;
}

const char *view_root_of(const struct capsule *capsule, const char *path)
{
    const struct grant *grant = capsule->grant;
    const struct run_state *state = &capsule->run->state;
    const char *root = NULL;

    deepen(&root, grant->runtime, grant->runtime_count, path);
    for (size_t i = 0; i < grant->entry_count; i++)
        deepen(&root, grant->entries[i].scopes, grant->entries[i].scope_count, path);
    for (size_t i = 0; !capsule->jail_of && i < state->addition_count; i++)
        deepen(&root, state->additions[i]->entry.scopes, state->additions[i]->entry.scope_count,
               path);
    return root;
}

static struct view_tree *find_tree(const struct capsule *capsule, const char *root, bool writable)
{
    const struct launcher *launcher = capsule->run->launcher;

    for (size_t i = 0; i < launcher->tree_count; i++) {
        struct view_tree *tree = &launcher->trees[i];
        if (tree->jail == capsule_jail_number(capsule) && tree->writable == writable &&
            equal(tree->path, root))
            return tree;
    }
    return NULL;
}

static const struct view_tree *fetch_tree(const struct capsule *capsule, const char *path,
                                          bool writable, bool exactly, struct fault *fault)
{
    struct launcher *launcher = capsule->run->launcher;
    Portero__OpenTree order = PORTERO__OPEN_TREE__INIT;
    AUTO_FDS struct wire_fds fds = {0};

    order.jail = capsule_jail_number(capsule);
    order.path = (char *)path;
    order.writable = writable;
    order.exactly = exactly;
    AUTO_MESSAGE Portero__FromLauncher *answer =
        launcher_ask(capsule->run, ORDER(open_tree, OPEN_TREE, &order), &fds, fault);
    if (!answer)
        return NULL;

    struct view_tree *tree = find_tree(capsule, answer->tree_path, writable);
    if (!tree) {
        tree = APPEND(launcher->trees, launcher->tree_count);
        *tree = (struct view_tree){order.jail, xstrdup(answer->tree_path), writable, -1};
    }
    close_fd(&tree->fd);
    tree->fd = wire_fds_take(&fds, 0);
    return tree;
}

static const struct view_tree *tree_for(const struct capsule *capsule, const char *path,
                                        bool writable, struct fault *fault)
{
    const char *root = view_root_of(capsule, path);
    const struct view_tree *tree = root ? find_tree(capsule, root, writable) : NULL;

    return tree ? tree : fetch_tree(capsule, path, writable, false, fault);
}

int view_reopen(struct run *run, int fd, int flags)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    capsule_rights_enter(run);
    int opened = open(path, (flags & ~(O_CREAT | O_NOFOLLOW)) | O_CLOEXEC, 0);
    run_rights_leave(run);
    return opened;
}

static int open_as(void (*enter)(struct run *run), struct run *run, int root, const char *relative,
                   int flags)
{
    if (!*relative)
        return view_reopen(run, root, flags);
    enter(run);
    int fd = open_resolved(root, relative, flags, 0666, WITHIN);
    run_rights_leave(run);
    return fd;
}

static int open_within(struct run *run, int tree, const char *relative, int flags)
{
    bool reads = (flags & O_ACCMODE) == O_RDONLY;
    return open_as(reads ? reader_rights_enter : capsule_rights_enter, run, tree, relative, flags);
}

/* O_PATH, and ELOOP if a link is on the way. */
static int look_up(const struct capsule *capsule, const char *path, unsigned how)
{
    int flags = O_PATH | (how & VIEW_NO_FOLLOW ? O_NOFOLLOW : 0);
    struct fault ignored;

    if (how & VIEW_BY_MOUNT || !view_root_of(capsule, path))
        return open_as(capsule_rights_enter, capsule->run, capsule->root, path[1] ? path + 1 : ".",
                       flags);
    const struct view_tree *tree = tree_for(capsule, path, false, &ignored);
    errno = EACCES;
    return tree ? open_within(capsule->run, tree->fd, path_below(path, tree->path), flags) : -1;
}

/* Resolves one component at a time. What does not exist is taken as it is written. */
static char *follow_links(const struct capsule *capsule, const char *absolute, unsigned how)
{
    AUTO_FREE char *done = xstrdup("/"), *todo = xstrdup(absolute);
    int links = 0;

    for (char *rest = todo, *name; (name = strsep(&rest, "/"));) {
        char target[PATH_MAX] = "";
        AUTO_FREE char *next = path_clean(path_join(done, name));
        bool stays = !*name || (!rest && how & VIEW_NO_FOLLOW);
        AUTO_CLOSE int fd = stays ? -1 : look_up(capsule, next, how | VIEW_NO_FOLLOW);

        if (fd < 0 || readlinkat(fd, "", target, sizeof(target) - 1) <= 0 || ++links > MAX_LINKS) {
            free(done);
            done = take_pointer(&next);
            continue;
        }
        char *longer = xformat("%s%s%s", target, rest ? "/" : "", rest ? rest : "");
        free(todo);
        rest = todo = longer;
        if (target[0] == '/')
            done[1] = '\0';
    }
    return take_pointer(&done);
}

void view_resolve(const struct capsule *capsule, const char *absolute, unsigned how,
                  struct resolved *resolved)
{
    bool is_plain = !strstr(absolute, "/..") || strlen(absolute) >= 2 * PATH_MAX;

    *resolved = (struct resolved){.path = path_clean(xstrdup(absolute)), .fd = -1};
    if (is_plain)
        resolved->fd = look_up(capsule, resolved->path, how);
    if (!is_plain || (resolved->fd < 0 && errno == ELOOP)) {
        free(resolved->path);
        resolved->path = follow_links(capsule, absolute, how);
        resolved->fd = look_up(capsule, resolved->path, how);
    }
    if (resolved->fd < 0 || fstat(resolved->fd, &resolved->status) < 0) {
        resolved->error = errno;
        close_fd(&resolved->fd);
    }
}

void resolved_free(struct resolved *resolved)
{
    if (resolved->path)
        close_fd(&resolved->fd);
    free(take_pointer(&resolved->path));
}

static void make_parents(struct run *run, int root, const char *relative)
{
    AUTO_FREE char *components = path_parent(relative);
    AUTO_CLOSE int folder = fcntl(root, F_DUPFD_CLOEXEC, 3);

    capsule_rights_enter(run);
    for (char *rest = components, *name; folder >= 0 && (name = strsep(&rest, "/"));) {
        AUTO_CLOSE int parent = folder;
        mkdirat(parent, name, 0777);
        folder = open_resolved(parent, name, O_PATH | O_DIRECTORY, 0, WITHIN);
    }
    run_rights_leave(run);
}

int view_open(const struct capsule *capsule, const char *path, int flags, struct fault *fault)
{
    struct run *run = capsule->run;
    const struct view_tree *tree = tree_for(capsule, path, (flags & O_ACCMODE) != O_RDONLY, fault);
    int careful = flags | O_NONBLOCK | O_NOCTTY; /* it may turn out to be a FIFO */
    struct stat status;

    if (!tree)
        return -1;
    const char *relative = path_below(path, tree->path);
    mode_t own_mask = flags & O_CREAT ? umask(run->launch->umask & 0777) : 0;
    AUTO_CLOSE int fd = open_within(run, tree->fd, relative, careful);
    if (fd < 0 && errno == ENOENT && flags & O_CREAT) {
        make_parents(run, tree->fd, relative);
        fd = open_within(run, tree->fd, relative, careful);
    }
    if (flags & O_CREAT)
        umask(own_mask);
    if (fd < 0 || fstat(fd, &status) < 0 || fcntl(fd, F_SETFL, flags & O_APPEND) < 0)
        return fail_errno(fault, "cannot open %s", path);
    errno = EINVAL;
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return fail_errno(fault, "%s is neither a file nor a folder", path);
    return take_fd(&fd);
}

int view_open_folder(const struct capsule *capsule, const char *path, bool writable, bool exactly,
                     struct fault *fault)
{
    /* Asked for anew each time, as a tree that has lost a mask must not be handed out again. */
    const struct view_tree *tree = fetch_tree(capsule, path, writable, exactly, fault);

    if (!tree)
        return -1;
    capsule->run->launcher->handed_out_folder = true;
    int fd =
        open_within(capsule->run, tree->fd, path_below(path, tree->path), O_RDONLY | O_DIRECTORY);
    return fd >= 0 ? fd : fail_errno(fault, "cannot open %s", path);
}

char *view_locate_handed_out(struct run *run, const char *name, const struct stat *identity)
{
    for (size_t i = 0; i < run->launcher->tree_count; i++) {
        const struct view_tree *tree = &run->launcher->trees[i];
        AUTO_CLOSE int fd = open_within(run, tree->fd, name + 1, O_PATH);
        struct stat status;
        if (fd >= 0 && fstat(fd, &status) == 0 && status.st_ino == identity->st_ino &&
            status.st_dev == identity->st_dev)
            return path_join(tree->path, name + 1);
    }
    return NULL;
}
