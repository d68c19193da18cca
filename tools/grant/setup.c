/* Reads a grant's `setup`, and fits a layer to the user's files. It looks only at which secrets are
 * stored, and at the names in the folders under `own`. */
#include "tools/grant/setup.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "broker/policy/builtin.h"
#include "proto/path.h"
#include "tools/grant/flags.h"
#include "tools/grant/reader.h"

static int check_text(const struct field *field, void *unused UNUSED)
{
    return field_string(field) ? 0 : -1;
}

static int check_name(const struct field *field, void *unused UNUSED)
{
    return field_name(field) ? 0 : -1;
}

static bool is_plain_below(const char *text, const char *start)
{
    if (!starts_with(text, start))
        return false;
    const char *rest = text + strlen(start) - 1;
    AUTO_FREE char *clean = path_clean(xstrdup(rest));

    return rest[1] && equal(clean, rest);
}

static int check_home_path(const struct field *field, void *unused UNUSED)
{
    const char *text = field_string(field);

    if (text && !is_plain_below(text, "~/"))
        return field_fail(field, "this must be a plain path in the home, such as \"~/.agent/a\"");
    return text ? 0 : -1;
}

static int check_own(const struct field *own)
{
    const char *folder;
    json_t *names;

    if (own->value && !json_is_object(own->value))
        return field_fail(own, "this must list names by folder, as in {\"~/.agent\": [\"logs\"]}");
    json_object_foreach (own->value, folder, names) {
        if (!is_plain_below(folder, "~/"))
            return field_fail(own, "\"%.200s\" must be a plain path that starts with ~/", folder);
        if (field_each(own, folder, check_text, NULL) < 0)
            return -1;
    }
    return 0;
}

static int check_variables(const struct field *variables)
{
    const char *name;
    json_t *value;

    if (variables->value && !json_is_object(variables->value))
        return field_fail(variables, "this must give each name a value, as in {\"A\": \"b\"}");
    json_object_foreach (variables->value, name, value) {
        struct field field = field_key(variables, name);
        if (!*name || strchr(name, '=') || variable_is_capsules_own(name))
            return field_fail(&field, "this variable cannot be set");
        if (!field_string(&field))
            return -1;
    }
    return 0;
}

static int check_settings(const struct field *object)
{
    struct field field = field_key(object, "settings");
    const char *path = json_string_value(field.value);
    bool has_lines = json_object_get(object->value, "lines") ||
                     json_object_get(object->value, "keyLines") ||
                     json_object_get(object->value, "loginLines");
    bool has_servers = json_object_get(object->value, "serversFrom");

    if (has_servers && !json_object_get(object->value, "serversKey"))
        return field_fail(object, "\"serversFrom\" needs \"serversKey\", such as \"mcpServers\"");
    if (!field.value && !has_lines && !has_servers)
        return 0;
    const char *slash = path && is_plain_below(path, "/etc/") ? strchr(path + 5, '/') : NULL;
    bool is_toml = slash && ends_with(path, ".toml");
    if (slash ? strchr(slash + 1, '/') != NULL : !path || !is_plain_below(path, "~/"))
        return field_fail(&field, "this must name the agent's settings, as /etc/FOLDER/FILE or "
                                  "a JSON file below ~/");
    return has_lines && !is_toml ? field_fail(&field, "lines can only go into a .toml file in /etc")
                                 : 0;
}

int setup_read(const struct field *object, void *unused UNUSED)
{
    static const char *const texts[] = {"token", "hint", "serversKey"};
    struct field own = field_key(object, "own"), variables = field_key(object, "variables");

    if (field_check_keys(object, "secrets login token hint own variables settings lines keyLines "
                                 "loginLines serversFrom serversKey") < 0)
        return -1;
    for (size_t i = 0; i < COUNT(texts); i++) {
        struct field field = field_key(object, texts[i]);
        if (field.value && !field_string(&field))
            return -1;
    }
    if (json_object_get(object->value, "login") &&
        !(json_object_get(object->value, "token") &&
          json_array_size(json_object_get(object->value, "secrets"))))
        return field_fail(object, "\"login\" needs \"secrets\", for which it stands in, and "
                                  "\"token\", the file that the agent keeps its login in");
    AUTO_GRANT struct grant *scratch = grant_new(&(struct grant_site){"/", "/", NULL});
    if (field_each(object, "secrets", check_name, NULL) < 0 ||
        field_each(object, "login", read_entry, scratch) < 0 ||
        field_each(object, "lines", check_text, NULL) < 0 ||
        field_each(object, "keyLines", check_text, NULL) < 0 ||
        field_each(object, "loginLines", check_text, NULL) < 0 ||
        field_each(object, "serversFrom", check_home_path, NULL) < 0 || check_own(&own) < 0 ||
        check_variables(&variables) < 0)
        return -1;
    return check_settings(object);
}

/* One that cannot be looked at counts as stored, so the run fails rather than going without it. */
static bool is_stored(const char *state, const char *name)
{
    AUTO_FREE char *path = xformat("%s/secrets/%s", state ? state : "/nonexistent", name);
    return lstat(path, &(struct stat){0}) == 0 || errno != ENOENT;
}

static void move_elements(json_t *from, const char *key, json_t *to, const char *new_key)
{
    json_t *element;
    size_t index;

    json_array_foreach (json_object_get(from, key), index, element)
        document_append(to, new_key, json_incref(element));
    json_object_del(from, key);
}

/* Only the layer's own entries go: another's may carry restrictions that the login's lack. */
static void choose_login(json_t *layer, json_t *setup, const char *state)
{
    json_t *secrets = json_object_get(setup, "secrets"), *tools = json_object_get(layer, "tools");
    json_t *name;
    bool has_key = false;
    size_t index;

    if (!secrets)
        return;
    json_array_foreach (secrets, index, name) {
        bool stored = is_stored(state, json_string_value(name));
        has_key |= stored;
        for (size_t i = json_array_size(tools); !stored && i-- > 0;)
            if (json_equal(json_object_get(json_array_get(tools, i), "secret"), name))
                json_array_remove(tools, i);
    }
    if (has_key) {
        move_elements(setup, "keyLines", setup, "lines");
        json_object_del(setup, "token");
        json_object_del(setup, "hint");
    } else {
        move_elements(setup, "login", layer, "tools");
        move_elements(setup, "loginLines", setup, "lines");
    }
    json_object_del(setup, "secrets");
    json_object_del(setup, "login");
    json_object_del(setup, "keyLines");
    json_object_del(setup, "loginLines");
}

static bool matches_any(const json_t *patterns, const char *name)
{
    for (size_t i = 0; i < json_array_size(patterns); i++)
        if (fnmatch(json_string_value(json_array_get(patterns, i)), name, 0) == 0)
            return true;
    return false;
}

const char *setup_hidden_by(const json_t *setups, const char *path, const char *home)
{
    AUTO_FREE char *parent = path_parent(path);
    const char *folder;
    json_t *setup, *names;
    size_t index;

    json_array_foreach (setups, index, setup)
        json_object_foreach (json_object_get(setup, "own"), folder, names) {
            AUTO_FREE char *own = path_clean(path_absolute(folder, "/", home));
            if (path_below(own, path) ||
                (equal(own, parent) && matches_any(names, path_name(path))))
                return folder;
        }
    return NULL;
}

/* The key under `own` that a scope names, or NULL. */
static const char *own_folder(const json_t *setups, const char *path, const char *home)
{
    const char *folder;
    json_t *setup, *names;
    size_t index;

    json_array_foreach (setups, index, setup)
        json_object_foreach (json_object_get(setup, "own"), folder, names) {
            AUTO_FREE char *own = path_clean(path_absolute(folder, "/", home));
            if (equal(own, path))
                return folder;
        }
    return NULL;
}

/* A scope follows a link, and lifts a built-in rule on the very path that it names. Naming the
 * folder did neither for what is in it, so links and credentials are left out. */
static bool add_contents(json_t *entry, const char *written, const json_t *setups,
                         const struct grant_site *site)
{
    AUTO_FREE char *path = path_clean(path_absolute(written, site->cwd, site->home));
    const char *folder = own_folder(setups, path, site->home);
    struct dirent **found = NULL;
    int count = folder ? scandir(path, &found, NULL, alphasort) : -1;

    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *item = found[i];
        AUTO_FREE char *inner = path_join(path, item->d_name);
        AUTO_FREE char *scope = path_join(folder, item->d_name);
        struct stat status;
        if (equal(item->d_name, ".") || equal(item->d_name, "..") || strpbrk(item->d_name, "*$") ||
            lstat(inner, &status) < 0 || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) ||
            guard_looks_secret(inner) || add_contents(entry, scope, setups, site) ||
            setup_hidden_by(setups, inner, site->home))
            continue;
        document_append(entry, "scope", document_string(scope));
    }
    free(found);
    return count >= 0;
}

static bool is_written(const json_t *tools, const json_t *scope)
{
    json_t *entry, *other;
    size_t i, j;

    json_array_foreach (tools, i, entry)
        json_array_foreach (json_object_get(entry, "scope"), j, other)
            if (json_equal(other, scope) &&
                equal(json_string_value(json_object_get(entry, "name")), "fs.write"))
                return true;
    return false;
}

/* Mounted whole, the host's folder would hide the agent's own. */
static void split_scopes(json_t *entry, const json_t *tools, const json_t *setups,
                         const struct grant_site *site)
{
    AUTO_DOCUMENT json_t *scopes = json_incref(json_object_get(entry, "scope"));
    json_t *scope;
    size_t index;

    if (!equal(json_string_value(json_object_get(entry, "name")), "fs.read") ||
        json_is_true(json_object_get(entry, "private")) ||
        json_is_true(json_object_get(entry, "requiresHumanApproval")))
        return;
    document_set(entry, "scope", document_made(json_array()));
    json_array_foreach (scopes, index, scope)
        if (is_written(tools, scope) ||
            !add_contents(entry, json_string_value(scope), setups, site))
            document_append(entry, "scope", json_incref(scope));
}

int setup_adapt(json_t *layer, const json_t *whole, const char *origin,
                const struct grant_site *site, struct fault *fault)
{
    struct field top = {.value = layer, .key = origin, .fault = fault};
    json_t *own = json_object_get(layer, "setup"), *earlier = json_object_get(whole, "setup");
    json_t *element;
    size_t index;

    if (!own && !earlier)
        return 0;
    /* Read as it was written, so that a fault names the right place, and all below is well formed.
     */
    AUTO_GRANT struct grant *scratch = grant_new(site);
    if (grant_read(scratch, &top, LAYER_AGENT) < 0)
        return -1;
    AUTO_DOCUMENT json_t *all = document_made(json_object());
    json_array_foreach (earlier, index, element)
        document_append(all, "setup", json_incref(element));
    json_array_foreach (own, index, element) {
        choose_login(layer, element, site->state);
        document_append(all, "setup", json_incref(element));
    }
    json_t *tools = json_object_get(layer, "tools");
    json_array_foreach (tools, index, element)
        split_scopes(element, tools, json_object_get(all, "setup"), site);
    return 0;
}
