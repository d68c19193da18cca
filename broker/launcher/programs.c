#include "broker/launcher/programs.h"

#include <sys/stat.h>

#include "broker/launcher/programs/finder.h"
#include "broker/launcher/variables.h"
#include "proto/path.h"
#include "proto/places.h"

int programs_load_system_rules(struct program_rules *rules, const char *prefix, struct fault *fault)
{
    AUTO_FREE char *shipped = path_join(prefix, "share/portero/programs");

    if (rules_load(rules, shipped, false, fault) < 0 ||
        (!rules->count && rules_add_built_in(rules, fault) < 0))
        return -1;
    return rules_load(rules, "/etc/portero/programs", true, fault);
}

int programs_load_user_rules(struct program_rules *rules, const char *home, struct fault *fault)
{
    AUTO_FREE char *folder = path_join(home, ".config/portero/programs");
    return rules_load(rules, folder, false, fault);
}

static bool has(const char *folder, const char *name)
{
    AUTO_FREE char *path = path_join(folder, name);
    return access(path, F_OK) == 0;
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* The command itself gets more than other programs do: the whole prefix above its bin folder. */
static char *installation_of(const struct finder *finder, const char *command)
{
    AUTO_WAY struct way way = finder_resolve(finder, "/", command, NULL);

    if (!way.real || way.boundary)
        return NULL;
    AUTO_FREE char *folder = path_parent(way.real), *prefix = path_parent(folder);
    bool is_whole;
    if (path_is_granted(finder->grant, way.real)) {
        is_whole = finder->grant->fds_only && has(prefix, "pyvenv.cfg");
    } else {
        is_whole = equal(path_name(folder), "bin") && !has(prefix, ".git") &&
                   (has(prefix, "lib") || has(prefix, "libexec"));
        for (size_t i = 0; i < finder->known.count; i++)
            is_whole &= !path_below(way.real, finder->known.items[i]);
    }
    return is_whole && finder_may_show(finder, prefix) ? take_pointer(&prefix) : NULL;
}

/* Whether the capsule has a real path, or something in it. */
static bool has_some_of(const struct finder *finder, const char *real)
{
    const struct programs *programs = finder->programs;

    for (size_t i = 0; i < programs->path_count; i++)
        if (programs->paths[i].kind <= PROGRAM_LINK && path_below(programs->paths[i].path, real))
            return true;
    return finder_sees(finder, real) || decide_mount(finder->grant, real) != MOUNTED_NOT ||
           (programs->installation && path_below(real, programs->installation));
}

/* A kept home may have been written by an agent, where no tree is mounted over it. */
static bool a_jail_keeps_a_home(const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].jail && grant->entries[i].jail->home_name)
            return true;
    return false;
}

/* A jail may hold a secret, so it takes no program from a project. Version managers are often
 * checkouts too, but hidden ones. */
static bool is_fit_for_jails(const struct finder *finder, const char *path, const char *real)
{
    const struct grant *agents = finder->query->survey->grant;

    if (path_is_granted(finder->grant, path) || path_is_granted(finder->grant, real) ||
        finder_is_writable(finder, real))
        return false;
    if (place_is_system(real) || decide_mount(finder->grant, real) != MOUNTED_NOT)
        return true;
    AUTO_WAY struct way way = finder_resolve(finder, "/", path, NULL);
    AUTO_FREE char *project = way.boundary ? xstrdup(way.boundary) : finder_boundary(finder, real);
    return (!project || (*path_name(project) == '.' && has(project, ".git"))) &&
           (finder_sees(finder, real) || !a_jail_keeps_a_home(agents));
}

/* Sets a variable to those folders of a list that the capsule has, between two fixed texts. */
static void set_folders(struct finder *finder, const char *name, const char *folders,
                        const char *before, const char *after)
{
    AUTO_FREE char *copy = xstrdup(folders);
    AUTO_BUF struct buf agents = BUF(MIB), jails = BUF(MIB);

    buf_add_text(&agents, before);
    buf_add_text(&jails, before);
    for (char *rest = copy, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *real = *folder == '/' ? path_real(path_clean(folder)) : NULL;
        /* A scope's folder may be made during the run, as a venv's bin is. */
        if (real ? has_some_of(finder, real)
                 : *folder == '/' &&
                       (place_is_system(folder) || path_is_granted(finder->grant, folder)))
            buf_format(&agents, "%s%s", agents.length ? ":" : "", folder);
        if (real && has_some_of(finder, real) && is_fit_for_jails(finder, folder, real))
            buf_format(&jails, "%s%s", jails.length ? ":" : "", folder);
    }
    if (buf_add_text(&agents, after) && agents.length)
        variable_set(&finder->programs->variables, name, buf_text(&agents));
    if (buf_add_text(&jails, after) && jails.length)
        variable_set(&finder->programs->jail_variables, name, buf_text(&jails));
}

static void keep_variable(struct finder *finder, const char *name, const char *value)
{
    struct programs *programs = finder->programs;

    if (variable_find(programs->variables.items, programs->variables.count, name))
        return;
    if (!finder->query->system && variable_matches(&finder->keep_paths, name))
        set_folders(finder, name, value, "", "");
    if (!variable_matches(&finder->keeps, name))
        return;
    AUTO_FREE char *kept = settings_without_credentials(value);
    if (kept) {
        variable_set(&programs->variables, name, kept);
        variable_set(&programs->jail_variables, name, kept);
    }
    if ((!kept || !equal(kept, value)) && !variable_matches(&finder->grant->env, name))
        list_take(&programs->notes, xformat("%s %s; to pass it in whole, run with --env %s", name,
                                            kept ? "came along without its password"
                                                 : "may hold a token, and was left out",
                                            name));
}

/* Returns the command, if it is in one of the folders. */
static char *follow_search_path(struct finder *finder, const char *search_path)
{
    AUTO_FREE char *folders = xstrdup(search_path);
    AUTO_LIST struct list done = {0};
    const char *name = finder->query->command;
    char *command = NULL;

    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        if (*folder != '/')
            continue;
        AUTO_FREE char *candidate = path_join(path_clean(folder), name);
        /* `portero` is the capsule's own, wherever the host keeps its copy. */
        if (!command && !strchr(name, '/') && !equal(name, "portero") && is_program(candidate))
            command = take_pointer(&candidate);
        /* The distribution's programs need nothing else, and are too many to look at. */
        if (place_is_system(folder) && !starts_with(folder, "/usr/local/"))
            continue;
        AUTO_WAY struct way way = finder_resolve(finder, "/", folder, NULL);
        if (!way.real || list_has(&done, way.real) || finder_is_writable(finder, way.real))
            continue;
        list_add(&done, way.real);
        finder_add_links(finder, &way);
        if (way.boundary) /* such as nvm's `current` */
            sections_apply_to(finder, way.boundary);
        if (!way.boundary || finder_sees(finder, way.real))
            follow_folder(finder, way.real);
    }
    return command;
}

static void finder_free(struct finder *finder)
{
    struct list *lists[] = {&finder->defaults,  &finder->keeps,   &finder->keep_paths,
                            &finder->untrusted, &finder->secrets, &finder->folders,
                            &finder->applied,   &finder->known,   &finder->inspected};

    for (size_t i = 0; i < COUNT(lists); i++)
        list_free(lists[i]);
    free(finder->home);
    free(finder->state);
}

void programs_find(struct programs *programs, const struct programs_query *query)
{
    const struct grant_site *site = &query->grant->site;
    struct finder finder = {.query = query,
                            .grant = query->grant,
                            .programs = programs,
                            .home = path_resolve(site->home),
                            .state = path_resolve(site->state)};
    const char *callers = finder_variable(&finder, "PATH");
    const char *search_path = callers ? callers : SYSTEM_SEARCH_PATH;

    *programs = (struct programs){0};
    sections_apply_plain(&finder);
    AUTO_FREE char *command = follow_search_path(&finder, search_path);
    if (strchr(query->command, '/'))
        command = path_clean(path_absolute(query->command, site->cwd, NULL));
    if (command && is_program(command)) {
        follow_program(&finder, command);
        programs->installation = installation_of(&finder, command);
        char *why = query->grant->fds_only ? NULL : follow_explain(&finder, command);
        if (why)
            list_take(&programs->notes, why);
    }
    if (query->grant == query->survey->grant && !query->grant->fds_only)
        sections_check_venvs(&finder);

    set_folders(&finder, "PATH", search_path, CAPSULE_BIN, ":/usr/bin:/bin");
    for (size_t i = 0; i < query->environment_count; i++) {
        const char *variable = query->environment[i], *value = strchr(variable, '=');
        AUTO_FREE char *name = xstrndup(variable, strcspn(variable, "="));
        if (value)
            keep_variable(&finder, name, value + 1);
    }
    finder_settle(&finder);
    finder_free(&finder);
}
