/* From a program to all that it needs in order to start: the links on its way, its installation,
 * its interpreter, and the libraries on its run path. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "broker/launcher/programs/executable.h"
#include "broker/launcher/programs/finder.h"
#include "broker/policy/advice.h"
#include "proto/path.h"
#include "proto/places.h"

enum {
    MAX_DEPTH = 16,
    MAX_INSPECTED = 4096,
    MAX_ENTRIES = 2048, /* of a folder on the PATH */
};

/* How a file was come to. */
struct lead {
    enum {
        LEAD_NAMED,  /* by the caller or by a rule */
        LEAD_LISTED, /* it lies in a folder on the PATH */
        LEAD_NEEDED, /* a program starts it */
        LEAD_LIBRARY,
    } kind;
    const char *boundary;     /* of the file that names it */
    const struct list *paths; /* where that file looks for libraries */
    unsigned depth;
};

static void follow(struct finder *finder, const char *folder, const char *path, struct lead lead);

static bool is_known(const struct finder *finder, const char *real)
{
    for (size_t i = 0; i < finder->known.count; i++)
        if (path_below(real, finder->known.items[i]))
            return true;
    return false;
}

/* What a wrapper gives to an interpreter need not be executable. */
static bool is_code(const char *path)
{
    static const char *const endings[] = {".js",  ".mjs",  ".cjs", ".jar", ".py",
                                          ".pyz", ".phar", ".rb",  ".pl"};

    for (size_t i = 0; i < COUNT(endings); i++)
        if (ends_with(path, endings[i]))
            return true;
    return false;
}

static void add_library_folder(struct list *folders, const char *written, const char *origin)
{
    const char *rest = starts_with(written, "$ORIGIN")     ? written + strlen("$ORIGIN")
                       : starts_with(written, "${ORIGIN}") ? written + strlen("${ORIGIN}")
                                                           : NULL;
    AUTO_FREE char *folder = rest ? xformat("%s%s", origin, rest) : xstrdup(written);
    AUTO_FREE char *clean = *folder == '/' ? path_clean(xstrdup(folder)) : NULL;

    if (clean && !place_is_system(clean) && !list_has(folders, folder))
        list_add(folders, folder);
}

static void follow_libraries(struct finder *finder, const char *origin,
                             const struct executable *executable, struct lead lead)
{
    const char *callers = finder_variable(finder, "LD_LIBRARY_PATH");
    AUTO_FREE char *others = xstrdup(callers ? callers : "");
    AUTO_LIST struct list folders = {0};

    for (char *rest = others, *folder; (folder = strsep(&rest, ":"));)
        add_library_folder(&folders, folder, origin);
    for (size_t i = 0; i < executable->folders.count; i++)
        add_library_folder(&folders, executable->folders.items[i], origin);
    for (size_t i = 0; lead.kind == LEAD_LIBRARY && i < lead.paths->count; i++)
        add_library_folder(&folders, lead.paths->items[i], origin);

    lead.kind = LEAD_LIBRARY;
    lead.paths = &folders;
    for (size_t i = 0; i < executable->libraries.count; i++) {
        const char *name = executable->libraries.items[i];
        if (*name == '/')
            follow(finder, "/", name, lead);
        for (size_t k = 0; !strchr(name, '/') && k < folders.count; k++) {
            AUTO_FREE char *path = path_join(folders.items[k], name);
            if (access(path, F_OK) < 0)
                continue;
            follow(finder, "/", path, lead);
            break;
        }
    }
}

static void follow_needs(struct finder *finder, const char *real,
                         const struct executable *executable, struct lead lead)
{
    AUTO_FREE char *origin = path_parent(real), *boundary = finder_boundary(finder, real);

    lead.boundary = lead.boundary ? lead.boundary : boundary;
    lead.depth++;
    follow_libraries(finder, origin, executable, lead);
    lead.kind = LEAD_NEEDED;
    for (size_t i = 0; i < executable->programs.count; i++) {
        AUTO_FREE char *path = path_absolute(executable->programs.items[i], "/", finder->home);
        if (!place_is_system(path) || starts_with(path, "/usr/local/bin/"))
            follow(finder, "/", path, lead);
    }
}

/* False unless it is a program or a library: nothing else is shown, whatever leads to it. */
static bool read_program(const struct way *way, struct lead lead, struct executable *executable)
{
    struct stat status;

    /* Opening a device can have effects. Files in /proc, which can block, have no size. */
    if (stat(way->real, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return false;
    AUTO_CLOSE int file =
        open(way->real, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW);
    executable_read(file, executable);
    if (lead.kind == LEAD_LIBRARY)
        return executable->is_known;
    if (lead.kind == LEAD_NEEDED && is_code(way->real))
        return true;
    bool is_direct = lead.kind == LEAD_NAMED || (lead.kind == LEAD_LISTED && !way->links.count);
    return status.st_mode & 0111 && (executable->is_known || (is_direct && !way->boundary));
}

static void follow(struct finder *finder, const char *folder, const char *path, struct lead lead)
{
    __attribute__((cleanup(executable_free))) struct executable executable = {0};
    AUTO_WAY struct way way = finder_resolve(finder, folder, path, lead.boundary);

    /* A link that may not be followed can still lead to something that is shown anyway. */
    bool is_done =
        !way.real ? way.boundary != NULL
                  : list_has(&finder->inspected, way.real) || is_known(finder, way.real) ||
                        (place_is_system(way.real) && (way.links.count || lead.kind > LEAD_LISTED));
    if (is_done)
        finder_add_links(finder, &way);
    if (is_done || !way.real || lead.depth > MAX_DEPTH || finder->inspected.count > MAX_INSPECTED ||
        finder_is_writable(finder, way.real) || !read_program(&way, lead, &executable))
        return;
    list_add(&finder->inspected, way.real);

    /* A link in an installation's bin, as conda makes them, brings that installation too. */
    for (size_t i = 0; !way.boundary && i <= way.links.count; i += 2) {
        AUTO_FREE char *parent = path_parent(i < way.links.count ? way.links.items[i] : way.real);
        sections_apply_to(finder, parent);
    }
    finder_add_links(finder, &way);
    finder_add_tree(finder, way.real);
    lead.boundary = way.boundary;
    follow_needs(finder, way.real, &executable, lead);
}

void follow_program(struct finder *finder, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_WAY struct way folder = finder_resolve(finder, "/", parent, NULL);

    if (folder.real && !folder.boundary)
        sections_apply_to(finder, folder.real);
    follow(finder, "/", path, (struct lead){.kind = LEAD_NAMED});
}

void follow_folder(struct finder *finder, const char *real_folder)
{
    sections_apply_to(finder, real_folder);
    bool links_only = is_known(finder, real_folder);
    DIR *folder = opendir(real_folder);
    size_t count = 0;

    for (const struct dirent *entry; folder && count++ < MAX_ENTRIES && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && entry->d_type != DT_DIR &&
            !(links_only && entry->d_type == DT_REG))
            follow(finder, real_folder, entry->d_name, (struct lead){.kind = LEAD_LISTED});
    if (folder)
        closedir(folder);
}

static bool is_inside(const struct finder *finder, const char *path)
{
    const struct programs *programs = finder->programs;

    for (size_t i = 0; i < programs->path_count; i++)
        if (programs->paths[i].kind == PROGRAM_LINK && equal(programs->paths[i].path, path))
            return true;
    return finder_sees(finder, path) || decide_mount(finder->grant, path) != MOUNTED_NOT ||
           (programs->installation && path_below(path, programs->installation));
}

/* The first place on a program's way that the capsule lacks, or NULL. */
static char *first_missing(const struct finder *finder, const char *path, unsigned depth)
{
    AUTO_FREE char *parent = path_parent(path), *folder = path_real(parent);
    AUTO_FREE char *hop = folder ? path_join(folder, path_name(path)) : NULL;
    char target[PATH_MAX] = "";

    if (!hop || !is_inside(finder, hop))
        return take_pointer(&hop);
    if (depth > MAX_DEPTH || readlink(hop, target, sizeof(target) - 1) <= 0)
        return NULL;
    AUTO_FREE char *next = path_absolute(target, folder, NULL);
    return first_missing(finder, next, depth + 1);
}

char *follow_explain(const struct finder *finder, const char *path)
{
    __attribute__((cleanup(executable_free))) struct executable executable = {0};
    AUTO_FREE char *missing = access(path, X_OK) == 0 ? first_missing(finder, path, 0) : NULL;
    AUTO_WAY struct way way = {.real = missing ? path_real(missing) : NULL};

    if (!way.real)
        return NULL;
    AUTO_FREE char *folder = path_parent(way.real), *prefix = path_parent(folder);
    AUTO_FREE char *library = path_join(prefix, "lib"),
                   *shown = advice_path(&finder->grant->site, path);
    const char *wanted = equal(path_name(folder), "bin") && access(library, F_OK) == 0 &&
                                 finder_may_show(finder, prefix)
                             ? prefix
                             : way.real;
    /* An agent may have made the link, so nothing but a program is ever proposed. */
    if (!read_program(&way, (struct lead){.kind = LEAD_NEEDED}, &executable) ||
        guard_looks_secret(way.real) || !finder_may_show(finder, wanted))
        return xformat("%s leads to a file that the capsule may not have", shown);

    AUTO_FREE char *written =
        advice_path(&finder->grant->site, is_inside(finder, way.real) ? missing : wanted);
    AUTO_FREE char *quoted = advice_quote(written);
    return xformat("%s leads out of the capsule, by a link that an agent could have made; if you "
                   "trust it, run with --read %s",
                   shown, quoted);
}
