#include "broker/launcher/programs.h"

#include <sys/stat.h>

#include "broker/policy/decide.h"
#include "broker/policy/guard.h"
#include "capsule/bwrap.h"
#include "proto/buf.h"
#include "proto/path.h"
#include "proto/places.h"

/* A PATH entry that contains `marker` brings these folders, relative to the marker's start. A "*"
 * stands for the component that follows the marker. */
static const struct {
    const char *marker, *folders[3];
} toolchains[] = {
    {"/.nvm/versions/node/", {".nvm/versions/node/*"}},
    {"/.pyenv/", {".pyenv"}},
    {"/.rbenv/", {".rbenv"}},
    {"/.cargo/bin/", {".cargo/bin", ".rustup"}},
    {"/.volta/bin/", {".volta/bin", ".volta/tools"}},
    {"/.bun/bin/", {".bun/bin"}},
    {"/.deno/bin/", {".deno/bin"}},
    {"/.sdkman/candidates/", {".sdkman/candidates"}},
    {"/mise/installs/", {"mise/installs"}},
    {"/go/bin/", {"go/bin"}},
    {"/.linuxbrew/", {".linuxbrew"}},
    {"/nix/store/", {"nix/store"}},
};

static bool has(const char *folder, const char *name)
{
    AUTO_FREE char *path = path_join(folder, name);
    return access(path, F_OK) == 0;
}

static bool is_granted(const struct grant *grant, const char *path)
{
    for (const struct grant_entry *entry = grant->entries;
         entry < grant->entries + grant->entry_count; entry++)
        for (size_t i = 0; i < entry->scope_count; i++)
            if (entry->scopes[i].real && path_below(path, entry->scopes[i].real))
                return true;
    return false;
}

static bool holds(const char *folder, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    return path_below(real ? real : path, folder) != NULL;
}

/* Never a folder that holds the user's own things, and never against the grant. */
static bool may_show(const struct grant *grant, const char *real)
{
    return !place_is_system(real) && !holds(real, grant->site.cwd) &&
           !holds(real, grant->site.home) && !holds(real, grant->site.state) &&
           guard_path(grant, real, true).kind != GUARD_DENY;
}

static bool in_toolchain(const struct programs *programs, const char *path)
{
    for (size_t i = 0; i < programs->toolchains.count; i++)
        if (path_below(path, programs->toolchains.items[i]))
            return true;
    return false;
}

static void add_toolchains(struct programs *programs, const struct grant *grant, const char *folder)
{
    AUTO_FREE char *slashed = xformat("%s/", folder);

    for (size_t i = 0; i < COUNT(toolchains); i++) {
        const char *at = strstr(slashed, toolchains[i].marker);
        for (const char *const *name = toolchains[i].folders; at && *name; name++) {
            const char *next = at + strlen(toolchains[i].marker);
            AUTO_FREE char *path =
                xformat("%.*s/%.*s%.*s", (int)(at - slashed), slashed, (int)strcspn(*name, "*"),
                        *name, ends_with(*name, "*") ? (int)strcspn(next, "/") : 0, next);
            AUTO_FREE char *real = realpath(path, NULL);
            if (real && equal(real, path) && !in_toolchain(programs, real) &&
                !is_granted(grant, real) && may_show(grant, real))
                list_add(&programs->toolchains, real);
        }
    }
}

/* A package's node_modules, the prefix above a bin folder, or else the file alone. */
static char *installation_of(const struct grant *grant, const char *real)
{
    const char *modules = strstr(real, "/node_modules/");
    AUTO_FREE char *folder = path_parent(real), *prefix = path_parent(folder);

    if (modules) {
        free(prefix);
        prefix = xstrndup(real, (size_t)(modules - real) + strlen("/node_modules"));
    } else if (!equal(path_name(folder), "bin") || equal(path_name(prefix), ".local") ||
               has(prefix, ".git") || !(has(prefix, "lib") || has(prefix, "libexec"))) {
        return xstrdup(real);
    }
    return may_show(grant, prefix) ? take_pointer(&prefix) : xstrdup(real);
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static void find_installation(struct programs *programs, const struct grant *grant)
{
    AUTO_FREE char *folder = path_parent(programs->command), *real_folder = realpath(folder, NULL);
    AUTO_FREE char *real = realpath(programs->command, NULL);

    /* A link that an agent may have made in an earlier run must not choose what is shown. */
    if (!real || !real_folder ||
        ((is_granted(grant, folder) || is_granted(grant, real_folder)) &&
         !(grant->fds_only && equal(real, programs->command))))
        return;
    AUTO_FREE char *prefix = path_parent(real_folder);
    add_toolchains(programs, grant, real);
    programs->real_command = xstrdup(real);
    if (has(prefix, "pyvenv.cfg") && may_show(grant, prefix))
        programs->installation = take_pointer(&prefix);
    else if (!in_toolchain(programs, real) && may_show(grant, real) && !is_granted(grant, real))
        programs->installation = installation_of(grant, real);
}

static void add_folder(struct buf *search_path, const char *folder)
{
    buf_format(search_path, ":%s", folder);
}

void programs_find(struct programs *programs, const struct grant *grant, const char *command,
                   const char *search_path)
{
    AUTO_FREE char *folders = xstrdup(search_path ? search_path : SYSTEM_SEARCH_PATH);
    AUTO_BUF struct buf shown = BUF(MIB), trusted = BUF(MIB);

    *programs = (struct programs){0};
    if (strchr(command, '/'))
        programs->command = path_clean(path_absolute(command, grant->site.cwd, NULL));
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        if (*folder != '/')
            continue;
        AUTO_FREE char *candidate = path_join(path_clean(folder), command);
        /* `portero` is the capsule's own, wherever the host keeps its copy. */
        bool has_command =
            !programs->command && !equal(command, "portero") && is_program(candidate);
        if (has_command)
            programs->command = take_pointer(&candidate);
        add_toolchains(programs, grant, folder);

        AUTO_FREE char *real = realpath(folder, NULL);
        enum mounted mounted = real ? decide_mount(grant, real) : MOUNTED_NOT;
        bool visible = place_is_system(folder) || in_toolchain(programs, folder) || mounted;
        if (visible || has_command)
            add_folder(&shown, folder);
        if (real && visible && mounted != MOUNTED_WRITABLE && !is_granted(grant, folder) &&
            !is_granted(grant, real))
            add_folder(&trusted, folder);
    }
    if (programs->command && is_program(programs->command))
        find_installation(programs, grant);
    programs->search_path = xformat(CAPSULE_BIN "%s:/usr/bin:/bin", buf_text(&shown));
    programs->jail_search_path = xformat(CAPSULE_BIN "%s:/usr/bin:/bin", buf_text(&trusted));
}
