/* Which of the host's paths a capsule is shown for its programs, and which links may choose them.
 */
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>

#include "broker/launcher/programs/finder.h"
#include "proto/path.h"
#include "proto/places.h"

enum {
    MAX_LINKS = 40,
    MAX_SEARCHED = 4096, /* names at the top of a tree */
};

/* The outermost scope of a file tool that holds the path. With `home`, one that holds the whole
 * home folder counts only if it is writable. */
static const char *scope_around(const struct grant *grant, const char *path, const char *home)
{
    const char *root = NULL;

    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++)
        for (size_t i = 0; i < entry->scope_count; i++) {
            const char *real = entry->scopes[i].real;
            if (real && path_below(root ? root : path, real) &&
                (!home || entry->tool == TOOL_FS_WRITE || !path_below(home, real)))
                root = real;
        }
    return root;
}

bool path_is_granted(const struct grant *grant, const char *path)
{
    return scope_around(grant, path, NULL) != NULL;
}

bool finder_is_writable(const struct finder *finder, const char *real)
{
    return grant_lets_write(finder->grant, real) ||
           grant_lets_write(finder->query->survey->grant, real);
}

/* Never a folder that holds the user's own things, and never against the grant. */
bool finder_may_show(const struct finder *finder, const char *real)
{
    AUTO_FREE char *data = path_join(finder->home, ".local/share"), *real_data = path_resolve(data);
    struct fault ignored;

    return !ends_with(real, "/.local") && !ends_with(real, "/.local/share") &&
           !path_below(real_data, real) && !place_is_system(real) && !path_below(real, "/etc") &&
           point_check(real, &ignored) == 0 && !path_below(finder->grant->site.cwd, real) &&
           !path_below(data, real) && !path_below(finder->state, real) &&
           !path_below(real, finder->state) &&
           guard_path(finder->grant, real, true).kind != GUARD_DENY;
}

bool programs_show(const struct programs *programs, const char *path)
{
    for (size_t i = 0; i < programs->path_count; i++)
        if (programs->paths[i].kind == PROGRAM_TREE && path_below(path, programs->paths[i].path))
            return true;
    return false;
}

bool finder_sees(const struct finder *finder, const char *real)
{
    return place_is_system(real) || programs_show(finder->programs, real);
}

static bool matches_any(const struct list *patterns, const char *name)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->items[i], name, 0) == 0)
            return true;
    return false;
}

/* Another run may have had another grant, so whatever looks like a project counts too. */
char *finder_boundary(const struct finder *finder, const char *path)
{
    const char *scope = scope_around(finder->query->survey->grant, path, finder->home);

    if (scope || (scope = scope_around(finder->grant, path, finder->home)))
        return xstrdup(scope);
    if (place_is_system(path) || path_below(path, "/etc"))
        return NULL;
    AUTO_FREE char *folder = xstrdup(path);
    for (unsigned height = 0; !path_below(finder->home, folder); height++) {
        AUTO_FREE char *git = path_join(folder, ".git"), *below = take_pointer(&folder);
        const char *to_cwd = path_below(finder->grant->site.cwd, below);
        /* The working directory, or a folder above it with this path in its bin. */
        if ((to_cwd && (!*to_cwd || height <= 2)) ||
            matches_any(&finder->untrusted, path_name(below)) || (height && access(git, F_OK) == 0))
            return take_pointer(&below);
        folder = path_parent(below);
    }
    return NULL;
}

struct way finder_resolve(const struct finder *finder, const char *folder, const char *path,
                          const char *boundary)
{
    AUTO_FREE char *done = xstrdup(*path == '/' ? "/" : folder), *todo = xstrdup(path);
    struct way way = {.boundary = boundary ? xstrdup(boundary) : NULL};
    char target[PATH_MAX];

    for (char *rest = todo, *name; (name = strsep(&rest, "/"));) {
        if (!*name)
            continue;
        AUTO_FREE char *next = path_clean(path_join(done, name));
        ssize_t length = readlink(next, target, sizeof(target) - 1);
        if (length < 0 && errno != EINVAL)
            return way;
        if (length < 0) {
            free(done);
            done = take_pointer(&next);
            continue;
        }
        if (way.links.count / 2 == MAX_LINKS || (way.boundary && !path_below(next, way.boundary)))
            return way;
        if (!way.boundary)
            way.boundary = finder_boundary(finder, next);
        target[length] = '\0';
        list_add(&way.links, next);
        list_add(&way.links, target);
        char *longer = rest ? path_join(target, rest) : xstrdup(target);
        free(todo);
        rest = todo = longer;
        if (target[0] == '/')
            done[1] = '\0';
    }
    if (!way.boundary || path_below(done, way.boundary))
        way.real = take_pointer(&done);
    return way;
}

void way_free(struct way *way)
{
    free(way->real);
    free(way->boundary);
    list_free(&way->links);
}

/* A later rule for a path replaces an earlier one. */
struct program_path *finder_add(struct finder *finder, enum program_path_kind kind,
                                const char *path, const char *text)
{
    struct programs *programs = finder->programs;
    struct program_path *added = programs->paths;

    while (added < programs->paths + programs->path_count &&
           (added->kind != kind || !equal(added->path, path)))
        added++;
    if (added == programs->paths + programs->path_count)
        added = APPEND(programs->paths, programs->path_count);
    free(added->path);
    free(added->text);
    free(added->note);
    *added = (struct program_path){kind, xstrdup(path), xstrdup(text), NULL};
    return added;
}

void finder_add_links(struct finder *finder, const struct way *way)
{
    for (size_t i = 0; i < way->links.count; i += 2) {
        const char *path = way->links.items[i];
        if (!path_below(path, "/etc/alternatives") && !path_below(path, "/proc") &&
            !finder_sees(finder, path) && !path_is_granted(finder->grant, path) &&
            guard_path(finder->grant, path, false).kind != GUARD_DENY)
            finder_add(finder, PROGRAM_LINK, path, way->links.items[i + 1]);
    }
}

void finder_add_tree(struct finder *finder, const char *real)
{
    if (!finder_sees(finder, real) && !grant_root_of(finder->grant, real) &&
        finder_may_show(finder, real))
        finder_add(finder, PROGRAM_TREE, real, "");
}

/* A file is left empty rather than unreadable, as its program would stop at that. */
void finder_hide(struct finder *finder, const char *real)
{
    struct stat status;

    if (finder_sees(finder, real) && lstat(real, &status) == 0 && !S_ISLNK(status.st_mode))
        finder_add(finder, S_ISDIR(status.st_mode) ? PROGRAM_MASK : PROGRAM_FILE, real, "");
}

static bool is_replaced(const struct programs *programs, const char *path)
{
    for (size_t i = 0; i < programs->path_count; i++)
        if (programs->paths[i].kind == PROGRAM_FILE && equal(programs->paths[i].path, path))
            return true;
    return false;
}

static void hide_credentials(struct finder *finder, const char *tree)
{
    DIR *folder = opendir(tree);
    size_t searched = 0;

    for (const struct dirent *entry;
         folder && searched++ < MAX_SEARCHED && (entry = readdir(folder));) {
        AUTO_FREE char *path = path_join(tree, entry->d_name);
        bool is_folder = entry->d_type == DT_DIR;
        if ((entry->d_type == DT_SOCK || entry->d_type == DT_FIFO ||
             (!is_folder && matches_any(&finder->secrets, entry->d_name)) ||
             guard_entry(finder->grant, path, path_name(path), is_folder).kind == GUARD_DENY) &&
            !equal(entry->d_name, ".") && !equal(entry->d_name, "..") &&
            !is_replaced(finder->programs, path))
            finder_hide(finder, path);
    }
    if (folder)
        closedir(folder);
}

/* In this list, parents come before what they hold. */
static int by_kind_and_path(const void *a, const void *b)
{
    const struct program_path *left = a, *right = b;
    return left->kind != right->kind ? (int)left->kind - (int)right->kind
                                     : strcmp(left->path, right->path);
}

void finder_settle(struct finder *finder)
{
    struct programs *programs = finder->programs;
    size_t count = programs->path_count;

    if (count)
        qsort(programs->paths, count, sizeof(*programs->paths), by_kind_and_path);
    programs->path_count = 0;
    for (struct program_path *path = programs->paths; count--; path++) {
        bool is_shown =
            !path_below(path->path, "/etc") &&
            (programs_show(programs, path->path) ||
             (programs->installation && path_below(path->path, programs->installation)));
        if (path->kind <= PROGRAM_LINK && is_shown) {
            free(path->path);
            free(path->text);
        } else {
            programs->paths[programs->path_count++] = *path;
        }
    }
    for (size_t i = 0; i < programs->path_count && programs->paths[i].kind == PROGRAM_TREE; i++)
        if (!path_below(programs->paths[i].path, "/etc") &&
            !path_below(programs->paths[i].path, "/sys"))
            hide_credentials(finder, programs->paths[i].path);
}
