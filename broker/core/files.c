/* Paths as a capsule sees them, resolved and opened in the trees that the launcher hands over. A
 * tree is a detached mount of one scope with its masks, so no path leads out of it. */
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>

#include "broker/core/private.h"
#include "proto/io.h"
#include "proto/path.h"

enum {
    MAX_LINKS = 40,
    MAX_NAMES = 512, /* in a path and its links: each costs a look-up from the root */
    WITHIN = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS
};

static struct tree {
    uint32_t jail;
    char *asked; /* a scope's root, or with FILES_EXACTLY any folder */
    bool writable;
    char *path; /* where the launcher rooted it */
    int fd;     /* -1 if it could not be had */
} * trees;
static size_t tree_count;

struct fetch {
    struct tree wanted;
    void (*done)(void *context, const struct fault *fault);
    void *context;
};

const char *files_root_of(const struct capsule *capsule, const char *path)
{
    const char *root = grant_root_of(capsule->grant, path);

    for (size_t i = 0; !capsule->number && i < core.state.addition_count; i++)
        root = scopes_root_of(core.state.additions[i]->scopes, core.state.additions[i]->scope_count,
                              path, root);
    return root;
}

/* Landlock's rules are on the run's own scopes, and match no tree that is rooted below one. So a
 * sub-agent's files are opened in the agent's trees, and only its folders come from its own. */
static struct tree tree_wanted(const struct capsule *capsule, const char *path, unsigned how)
{
    bool borrows = capsule->grant->parent && !(how & FILES_TO_HAND_OUT);
    const char *root = how & FILES_EXACTLY ? NULL
                       : borrows           ? grant_root_of(core.run.grant, path)
                                           : files_root_of(capsule, path);

    return (struct tree){borrows ? 0 : capsule->number, (char *)(root ? root : path),
                         how & FILES_WRITABLE, NULL, -1};
}

static struct tree *find_tree(struct tree wanted)
{
    for (struct tree *tree = trees; tree < trees + tree_count; tree++)
        if (tree->jail == wanted.jail && tree->writable == wanted.writable &&
            equal(tree->asked, wanted.asked))
            return tree;
    return NULL;
}

void files_forget(uint32_t capsule_number)
{
    for (size_t i = tree_count; i-- > 0;) {
        if (trees[i].jail != capsule_number)
            continue;
        free(trees[i].asked);
        free(trees[i].path);
        close_fd(&trees[i].fd);
        trees[i] = trees[--tree_count];
    }
}

static void on_tree(void *argument, const Portero__FromLauncher *answer, struct wire_fds *fds,
                    const struct fault *fault)
{
    AUTO_FREE struct fetch *fetch = argument;
    struct tree *tree = find_tree(fetch->wanted);

    if (tree)
        free(fetch->wanted.asked);
    else
        *(tree = APPEND(trees, tree_count)) = fetch->wanted;
    if (answer) {
        free(tree->path);
        close_fd(&tree->fd);
        tree->path = xstrdup(answer->tree_path);
        tree->fd = wire_fds_take(fds, 0);
    }
    fetch->done(fetch->context, fault);
}

void files_fetch(const struct capsule *capsule, const char *path, unsigned how,
                 void (*done)(void *context, const struct fault *fault), void *context)
{
    const struct tree *held = find_tree(tree_wanted(capsule, path, how));
    Portero__OpenTree order = PORTERO__OPEN_TREE__INIT;

    if (held && held->fd >= 0 && !(how & FILES_TO_HAND_OUT)) {
        done(context, NULL);
        return;
    }
    struct fetch *fetch = xcalloc(1, sizeof(*fetch));
    *fetch = (struct fetch){tree_wanted(capsule, path, how), done, context};
    order.jail = fetch->wanted.jail;
    order.path = fetch->wanted.asked = xstrdup(fetch->wanted.asked);
    order.writable = (how & FILES_WRITABLE) != 0;
    order.exactly = (how & FILES_EXACTLY) != 0;
    launcher_ask(ORDER(open_tree, OPEN_TREE, &order), on_tree, fetch);
}

static int reopen(int fd, int flags)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    rights_use(RIGHTS_CAPSULE);
    int opened = open(path, (flags & ~(O_CREAT | O_NOFOLLOW)) | O_CLOEXEC, 0);
    rights_use(RIGHTS_OWN);
    return opened;
}

static int open_as(enum rights rights, int root, const char *relative, int flags)
{
    if (!*relative)
        return reopen(root, flags);
    rights_use(rights);
    int fd = open_resolved(root, relative, flags, 0666, WITHIN);
    rights_use(RIGHTS_OWN);
    return fd;
}

/* For the same reason, a sub-agent's file is read where the agent has it mounted. */
int files_read(const struct capsule *capsule, const struct resolved *at)
{
    const struct capsule *in = capsule->grant->parent && core.agent ? core.agent : capsule;
    if (in == capsule && at->fd >= 0)
        return reopen(at->fd, O_RDONLY | O_NONBLOCK);
    return open_as(RIGHTS_READER, in->private->root, at->path + 1, O_NONBLOCK | O_NOCTTY);
}

static int open_in(const struct tree *tree, const char *path, int flags)
{
    const char *relative = tree && tree->fd >= 0 ? path_below(path, tree->path) : NULL;
    bool reads = (flags & O_ACCMODE) == O_RDONLY;

    errno = EACCES;
    return relative ? open_as(reads ? RIGHTS_READER : RIGHTS_CAPSULE, tree->fd, relative, flags)
                    : -1;
}

/* O_PATH, and ELOOP if a link is on the way. */
static int look_up(const struct capsule *capsule, const char *path, unsigned how,
                   struct resolved *resolved)
{
    int flags = O_PATH | (how & FILES_NO_FOLLOW ? O_NOFOLLOW : 0);
    const char *root = how & FILES_BY_MOUNT ? NULL : files_root_of(capsule, path);

    if (!root)
        return open_as(RIGHTS_CAPSULE, capsule->private->root, path[1] ? path + 1 : ".", flags);
    struct tree wanted = tree_wanted(capsule, path, 0), *tree = find_tree(wanted);
    if (!tree && !resolved->lacks_tree && wanted.asked != path)
        resolved->lacks_tree = wanted.asked;
    return open_in(tree, path, flags);
}

/* Resolves one component at a time. What does not exist, or is too long, is taken as written. */
static char *follow_links(const struct capsule *capsule, const char *absolute, unsigned how,
                          struct resolved *resolved)
{
    AUTO_FREE char *done = xstrdup("/"), *todo = xstrdup(absolute);
    int links = 0, names = 0;

    for (char *rest = todo, *name; (name = strsep(&rest, "/"));) {
        char target[PATH_MAX] = "";
        AUTO_FREE char *next = path_clean(path_join(done, name));
        bool stays = !*name || (!rest && how & FILES_NO_FOLLOW);
        AUTO_CLOSE int fd = stays ? -1 : look_up(capsule, next, how | FILES_NO_FOLLOW, resolved);

        if (++names > MAX_NAMES || strlen(next) >= PATH_MAX)
            return path_clean(xstrdup(absolute));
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

void files_resolve(const struct capsule *capsule, const char *absolute, unsigned how,
                   struct resolved *resolved)
{
    bool is_plain = !strstr(absolute, "/..") || strlen(absolute) >= 2 * PATH_MAX;

    *resolved = (struct resolved){.path = path_clean(xstrdup(absolute)), .fd = -1};
    if (is_plain)
        resolved->fd = look_up(capsule, resolved->path, how, resolved);
    if (!is_plain || (resolved->fd < 0 && errno == ELOOP)) {
        free(resolved->path);
        resolved->path = follow_links(capsule, absolute, how, resolved);
        resolved->fd = look_up(capsule, resolved->path, how, resolved);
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

static void make_parents(int root, const char *relative)
{
    AUTO_FREE char *components = path_parent(relative);
    AUTO_CLOSE int folder = fcntl(root, F_DUPFD_CLOEXEC, 3);

    rights_use(RIGHTS_CAPSULE);
    for (char *rest = components, *name; folder >= 0 && (name = strsep(&rest, "/"));) {
        AUTO_CLOSE int parent = folder;
        mkdirat(parent, name, 0777);
        folder = open_resolved(parent, name, O_PATH | O_DIRECTORY, 0, WITHIN);
    }
    rights_use(RIGHTS_OWN);
}

int files_open(const struct capsule *capsule, const char *path, unsigned how, int flags,
               struct fault *fault)
{
    const struct tree *tree = find_tree(tree_wanted(capsule, path, how));
    /* Landlock has no rule for what `portero allow` added, so its files are opened in the capsule.
     */
    const struct tree mounted = {.path = "/", .fd = capsule->private->root};
    if (files_root_of(capsule, path) != grant_root_of(capsule->grant, path) &&
        !(flags & O_DIRECTORY) &&
        !list_has(&capsule->grant->ask, how & FILES_WRITABLE ? "fs.write" : "fs.read"))
        tree = &mounted;
    int careful = flags | O_NONBLOCK | O_NOCTTY; /* it may turn out to be a FIFO */
    mode_t own_mask = flags & O_CREAT ? umask(core.run.launch->umask & 0777) : 0;
    AUTO_CLOSE int fd = open_in(tree, path, careful);
    struct stat status;

    if (fd < 0 && errno == ENOENT && flags & O_CREAT) {
        make_parents(tree->fd, path_below(path, tree->path));
        fd = open_in(tree, path, careful);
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

char *files_locate(const char *name, const struct stat *identity)
{
    struct stat status;

    for (const struct tree *tree = trees; tree < trees + tree_count; tree++) {
        AUTO_FREE char *path = tree->fd < 0 ? NULL : path_join(tree->path, name + 1);
        AUTO_CLOSE int fd = path ? open_as(RIGHTS_READER, tree->fd, name + 1, O_PATH) : -1;
        if (fd >= 0 && fstat(fd, &status) == 0 && status.st_ino == identity->st_ino &&
            status.st_dev == identity->st_dev)
            return take_pointer(&path);
    }
    return NULL;
}

int files_prepare_rename(const struct capsule *capsule, const struct list *folders)
{
    Portero__PrepareRename order = PORTERO__PREPARE_RENAME__INIT;

    order.jail = capsule->number;
    order.paths = folders->items;
    order.n_paths = folders->count;
    return launcher_connect(ORDER(prepare_rename, PREPARE_RENAME, &order), &(struct fault){0});
}

void files_ask_for_git(const struct capsule *capsule, Portero__GitCall *order, launcher_done *done,
                       void *context)
{
    order->jail = capsule->number;
    launcher_ask(ORDER(git_call, GIT_CALL, order), done, context);
}
