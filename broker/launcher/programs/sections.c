/* Carries out the sections of the rule files. */
#include <fnmatch.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "broker/launcher/programs/finder.h"
#include "broker/launcher/variables.h"
#include "proto/path.h"
#include "proto/places.h"

enum {
    MAX_MATCHES = 1024, /* of one pattern */
};

struct section {
    struct finder *finder;
    const char *root;
    bool is_known; /* it matched an installation of a kind that it knows */
    bool inside;   /* variables have the values that programs in the capsule would take */
};

const char *finder_variable(const struct finder *finder, const char *name)
{
    const struct programs_query *query = finder->query;
    return query->system ? NULL : variable_find(query->environment, query->environment_count, name);
}

static const char *lookup(const char *name, void *context)
{
    static struct utsname host;
    const struct section *section = context;
    const struct finder *finder = section->finder;

    if (equal(name, "ROOT"))
        return section->root;
    if (equal(name, "CWD"))
        return finder->grant->site.cwd;
    if (equal(name, "ARCH"))
        return *host.machine || uname(&host) == 0 ? host.machine : NULL;
    if (equal(name, "HOME"))
        return finder->query->system ? NULL : finder->home;
    const char *value = finder_variable(finder, name);
    const char *usual = variable_find(finder->defaults.items, finder->defaults.count, name);
    return usual && (section->inside || !value || !*value) ? usual : value;
}

static char *expand(struct section *section, const char *word)
{
    return rule_expand(word, false, lookup, section);
}

static char *expand_path(struct section *section, const char *word)
{
    AUTO_FREE char *path = expand(section, word);
    return path && *path == '/' ? path_clean(take_pointer(&path)) : NULL;
}

/* The paths on the host that a word names. */
static struct list find(struct section *section, const char *word)
{
    AUTO_FREE char *pattern = rule_expand(word, true, lookup, section);
    struct list paths = {0};
    glob_t found;

    if (!pattern || *pattern != '/' || glob(pattern, GLOB_BRACE, NULL, &found) != 0)
        return paths;
    for (size_t i = 0; i < found.gl_pathc && i < MAX_MATCHES; i++)
        list_add(&paths, found.gl_pathv[i]);
    globfree(&found);
    return paths;
}

static bool any_exists(struct section *section, const struct list *words)
{
    for (size_t i = 0; i < words->count; i++) {
        AUTO_LIST struct list paths = find(section, words->items[i]);
        if (paths.count)
            return true;
    }
    return false;
}

static void show(struct section *section, char *path)
{
    struct finder *finder = section->finder;

    if (!strstr(path, "/..") && (starts_with(path, "/etc/") || starts_with(path, "/sys/"))) {
        if (guard_path(finder->grant, path_clean(path), true).kind != GUARD_DENY)
            finder_add(finder, PROGRAM_TREE, path, "");
        return;
    }
    AUTO_WAY struct way way = finder_resolve(finder, "/", path, NULL);
    if (!way.real)
        return;
    finder_add_links(finder, &way);
    /* Such a link could choose any folder of its project. */
    if (way.boundary)
        return;
    finder_add_tree(finder, way.real);
    if (section->is_known && finder_sees(finder, way.real))
        list_add(&finder->known, way.real);
}

/* A link in an installation must not choose one of the system's files. */
static char *find_target(const struct section *section, const char *path)
{
    AUTO_WAY struct way way = finder_resolve(section->finder, "/", path, NULL);

    return way.real && section->root && place_is_system(way.real) ? NULL : take_pointer(&way.real);
}

static void take_path(struct section *section, enum keyword keyword, char *path)
{
    AUTO_FREE char *real = keyword == RULE_HIDE ? find_target(section, path) : NULL;

    if (keyword == RULE_SHOW)
        show(section, path);
    else if (keyword == RULE_PROGRAM)
        follow_program(section->finder, path);
    else if (real)
        finder_hide(section->finder, real);
}

static void replace(struct section *section, const struct list *words)
{
    struct finder *finder = section->finder;
    AUTO_LIST struct list paths = find(section, words->items[0]);
    AUTO_FREE char *named = paths.count ? expand_path(section, words->items[1]) : NULL;
    AUTO_FREE char *source =
        !named || path_below(named, CAPSULE_FOLDER) ? take_pointer(&named) : path_real(named);

    for (size_t i = 0; source && i < paths.count; i++) {
        struct stat status; /* a link leads to the system's own file, which has a rule of its own */
        bool is_file = lstat(paths.items[i], &status) == 0 && S_ISREG(status.st_mode);
        AUTO_FREE char *real = is_file ? find_target(section, paths.items[i]) : NULL;
        if (real && !equal(real, source) && decide_mount(finder->grant, real) != MOUNTED_WRITABLE)
            finder_add(finder, PROGRAM_REPLACE, real, source);
    }
}

static void make(struct section *section, const struct rule *rule)
{
    AUTO_FREE char *path = expand_path(section, rule->words.items[0]);
    AUTO_BUF struct buf text = BUF(MIB);
    bool is_link = rule->keyword == RULE_LINK;

    for (size_t i = 1; path && i < rule->words.count; i++) {
        AUTO_FREE char *line = expand(section, rule->words.items[i]);
        if (!line || !buf_format(&text, is_link ? "%s" : "%s\n", line))
            return;
    }
    if (path)
        finder_add(section->finder, is_link ? PROGRAM_LINK : PROGRAM_FILE, path, buf_text(&text));
}

static void set(struct section *section, const char *name, const char *word)
{
    struct finder *finder = section->finder;
    AUTO_FREE char *value = expand(section, word);

    if (!value)
        return;
    variable_set(&finder->programs->variables, name, value);
    if (*value != '/' || !path_is_granted(finder->query->survey->grant, value))
        variable_set(&finder->programs->jail_variables, name, value);
}

static void add_all(struct list *list, const struct list *words)
{
    for (size_t i = 0; i < words->count; i++)
        list_add(list, words->items[i]);
}

/* `rule` is followed by its `allow` and `report` lines, up to `end`. */
static void copy_settings(struct section *section, const struct rule *rule, const struct rule *end,
                          const char *word)
{
    __attribute__((cleanup(settings_filter_free))) struct settings_filter filter = {0};
    AUTO_FREE char *path = expand_path(section, word);
    AUTO_FREE char *inside =
        expand_path(&(struct section){section->finder, section->root, .inside = true}, word);

    if (!path || !inside)
        return;
    if (access(path, F_OK) < 0) {
        copies_add_none(section->finder, inside);
        return;
    }
    for (const struct rule *keys = rule + 1;
         keys < end && (keys->keyword == RULE_ALLOW || keys->keyword == RULE_REPORT); keys++)
        add_all(keys->keyword == RULE_ALLOW ? &filter.allowed : &filter.reported, &keys->words);
    copies_add(section->finder, path, inside, rule->words.items[0], &filter);
}

static void apply_rule(struct section *section, const struct rule *rule, const struct rule *end)
{
    struct finder *finder = section->finder;
    const struct list *words = &rule->words;

    switch (rule->keyword) {
    case RULE_SHOW:
    case RULE_PROGRAM:
    case RULE_HIDE:
        for (size_t i = 0; i < words->count; i++) {
            AUTO_LIST struct list paths = find(section, words->items[i]);
            for (size_t k = 0; k < paths.count; k++)
                take_path(section, rule->keyword, paths.items[k]);
        }
        break;
    case RULE_REPLACE:
        replace(section, words);
        break;
    case RULE_LINK:
    case RULE_WRITE:
        make(section, rule);
        break;
    case RULE_KEEP:
        add_all(&finder->keeps, words);
        break;
    case RULE_KEEP_USER:
        if (!finder->query->system)
            add_all(&finder->keeps, words);
        break;
    case RULE_KEEP_PATH:
        add_all(&finder->keep_paths, words);
        break;
    case RULE_SET:
        set(section, words->items[0], words->items[1]);
        break;
    case RULE_SET_NETWORK:
        for (size_t i = 1; i < words->count; i++) {
            AUTO_FREE char *value = expand(section, words->items[0]);
            if (value)
                variable_set(&finder->programs->network_variables, words->items[i], value);
        }
        break;
    case RULE_SETTINGS:
        for (size_t i = 1; i < words->count; i++)
            copy_settings(section, rule, end, words->items[i]);
        break;
    default: /* read by another rule, or before or after the sections */
        break;
    }
}

static void apply(struct section *section, const struct rule *header)
{
    const struct program_rules *rules = section->finder->query->rules;
    const struct rule *end = rules->items + rules->count;

    for (const struct rule *rule = header + 1; rule < end && rule->keyword != RULE_SECTION;
         rule++) {
        if (rule->keyword == RULE_IF && !any_exists(section, &rule->words))
            return;
        apply_rule(section, rule, end);
    }
}

void sections_apply_plain(struct finder *finder)
{
    const struct program_rules *rules = finder->query->rules;
    const struct rule *end = rules->items + rules->count;
    struct section section = {.finder = finder, .is_known = true};

    /* These hold for every section, wherever they stand. */
    for (const struct rule *rule = rules->items; rule < end; rule++) {
        AUTO_FREE char *usual =
            rule->keyword == RULE_DEFAULT
                ? expand(&(struct section){finder, .inside = true}, rule->words.items[1])
                : NULL;
        if (usual)
            variable_set(&finder->defaults, rule->words.items[0], usual);
        if (rule->keyword == RULE_UNTRUSTED || rule->keyword == RULE_SECRET)
            add_all(rule->keyword == RULE_SECRET ? &finder->secrets : &finder->untrusted,
                    &rule->words);
    }
    for (const struct rule *rule = rules->items; rule < end; rule++)
        if (rule->keyword == RULE_SECTION && !rule->words.count)
            apply(&section, rule);
}

/* The outermost folder at or above `folder` that a pattern matches, or NULL. */
static char *match_root(struct section *section, const char *word, const char *folder)
{
    if (starts_with(word, "has:")) {
        AUTO_FREE char *prefix =
            equal(path_name(folder), "bin") ? path_parent(folder) : xstrdup(folder);
        AUTO_FREE char *marker = path_join(prefix, word + strlen("has:"));
        AUTO_FREE char *git = path_join(prefix, ".git"); /* there, an agent may make the marker */
        return access(marker, F_OK) == 0 && access(git, F_OK) < 0 ? take_pointer(&prefix) : NULL;
    }
    AUTO_FREE char *pattern = rule_expand(word, true, lookup, section);
    if (pattern && ends_with(pattern, "/"))
        pattern[strlen(pattern) - 1] = '\0';
    for (const char *at = folder; pattern && at;
         at = *pattern == '/' ? NULL : strchr(at + 1, '/')) {
        const char *start = at + (*pattern != '/'), *stop = start;
        if (fnmatch(pattern, start, FNM_PATHNAME | FNM_LEADING_DIR) != 0)
            continue;
        for (const char *slash = pattern; (slash = strchr(slash, '/')); slash++)
            stop = strchr(stop, '/') + 1;
        return xstrndup(folder, (size_t)(strchrnul(stop, '/') - folder));
    }
    return NULL;
}

static void apply_once(struct section *section, const struct rule *header, const char *root)
{
    struct finder *finder = section->finder;
    AUTO_FREE char *name = xformat("%td %s", header - finder->query->rules->items, root);

    if (list_has(&finder->applied, name) || !finder_may_show(finder, root))
        return;
    list_add(&finder->applied, name);
    apply(&(struct section){finder, root, section->is_known, false}, header);
}

/* Applies the sections that know the folder or, with `others`, those for a prefix that none does.
 */
static bool apply_matching(struct finder *finder, const char *folder, bool others)
{
    const struct program_rules *rules = finder->query->rules;
    struct section section = {.finder = finder, .is_known = !others};
    bool matched = false;

    for (const struct rule *rule = rules->items; rule < rules->items + rules->count; rule++)
        for (size_t i = 0; rule->keyword == RULE_SECTION && i < rule->words.count; i++) {
            const char *word = rule->words.items[i];
            if (starts_with(word, "other:") != others)
                continue;
            AUTO_FREE char *root = !others ? match_root(&section, word, folder)
                                   : equal(path_name(folder), word + strlen("other:"))
                                       ? path_parent(folder)
                                       : NULL;
            if (root)
                apply_once(&section, rule, root);
            matched |= root != NULL;
        }
    return matched;
}

void sections_apply_to(struct finder *finder, const char *real_folder)
{
    if (place_is_system(real_folder) || path_below(real_folder, "/etc") ||
        list_has(&finder->folders, real_folder) || finder_is_writable(finder, real_folder))
        return;
    list_add(&finder->folders, real_folder);
    if (!apply_matching(finder, real_folder, false))
        apply_matching(finder, real_folder, true);
}

/* Tools such as uv delete an environment whose interpreter is gone, and make it anew on another. */
static void check_venv(struct finder *finder, const char *path)
{
    AUTO_FREE char *real = path_real(path), *python = path_join(path, "bin/python");
    bool is_mounted = real && decide_mount(finder->grant, real) != MOUNTED_NOT;
    AUTO_FREE char *why =
        is_mounted || (real && finder_sees(finder, python)) ? follow_explain(finder, python) : NULL;

    if (!why)
        return;
    if (!list_has(&finder->programs->notes, why))
        list_add(&finder->programs->notes, why);
    if (is_mounted && !path_below(finder->grant->site.cwd, real))
        survey_guard(finder->query->survey, real, GUARD_PROTECT,
                     "protect a venv whose Python is not in the capsule (built-in)", true);
}

void sections_check_venvs(struct finder *finder)
{
    const struct program_rules *rules = finder->query->rules;

    for (const struct rule *rule = rules->items; rule < rules->items + rules->count; rule++)
        for (size_t i = 0; rule->keyword == RULE_VENV && i < rule->words.count; i++) {
            AUTO_LIST struct list paths =
                find(&(struct section){.finder = finder}, rule->words.items[i]);
            for (size_t k = 0; k < paths.count; k++)
                check_venv(finder, paths.items[k]);
        }
}
