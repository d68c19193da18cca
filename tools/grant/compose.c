/* Builds one grant from its layers: the default, profiles, the grant file and the flags. Each is
 * read by itself, so that a fault names the right file, and is merged into one document. */
#include <fcntl.h>

#include "broker/launcher/grant/bounds.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "tools/grant/load.h"
#include "tools/grant/reader.h"

enum {
    MAX_PROFILES = 8, /* in one chain of `extends` */
    MAX_WHOLE_SIZE = 16 * GRANT_MAX_SIZE,
};

static const char default_grant[] = "{\"agent\": \"default\", \"tools\": ["
                                    "{\"name\": \"fs.read\", \"scope\": [\".\"]},"
                                    "{\"name\": \"fs.write\", \"scope\": [\".\"]}]}";

struct composer {
    struct grant *grant;
    json_t *whole;
    struct list folders; /* where profiles are looked for, in order */
    struct fault *fault;
};

static void composer_free(struct composer *composer)
{
    grant_free(composer->grant);
    json_decref(composer->whole);
    list_free(&composer->folders);
}
#define AUTO_COMPOSER __attribute__((cleanup(composer_free)))

static struct composer composer_new(const struct grant_site *site, struct fault *fault)
{
    return (struct composer){
        .grant = grant_new(site), .whole = document_made(json_object()), .fault = fault};
}

/* Lists add up, limits are replaced one by one, and any other key as a whole. */
static void merge(json_t *whole, json_t *layer)
{
    const char *key;
    json_t *value, *element;
    size_t index;

    json_object_foreach (layer, key, value) {
        json_t *old = json_object_get(whole, key);
        if (equal(key, "$schema") || equal(key, "extends"))
            continue;
        if (old && json_is_array(value)) {
            json_array_foreach (value, index, element)
                document_append(whole, key, json_incref(element));
        } else if (old && equal(key, "limits")) {
            merge(old, value);
        } else {
            document_set(whole, key, json_incref(value));
        }
    }
}

static int add_layer(struct composer *composer, json_t *layer, const char *origin)
{
    struct field top = {.value = layer, .key = origin, .fault = composer->fault};

    if (grant_read(composer->grant, &top, LAYER_AGENT) < 0)
        return -1;
    merge(composer->whole, layer);
    return 0;
}

/* A whole grant both says that it extends the default and spells its entries out. `next` is the
 * layer that follows, so that they are not added twice. */
static int add_default(struct composer *composer, const json_t *next)
{
    AUTO_DOCUMENT json_t *layer = document_made(json_loads(default_grant, 0, NULL));
    const json_t *own = json_object_get(layer, "tools"), *theirs = json_object_get(next, "tools");

    composer->grant->builds_on_default = true;
    document_set(composer->whole, "extends", document_string("default"));
    if (json_equal(json_array_get(own, 0), json_array_get(theirs, 0)) &&
        json_equal(json_array_get(own, 1), json_array_get(theirs, 1)))
        json_object_del(layer, "tools");
    return add_layer(composer, layer, "the default grant");
}

static int add_profile(struct composer *composer, const char *name);

static int add_document(struct composer *composer, json_t *layer, const char *origin)
{
    struct field top = {.value = layer, .key = origin, .fault = composer->fault};
    AUTO_FREE char *base = NULL;

    if (read_name(&top, "extends", &base) < 0)
        return -1;
    if (base &&
        (equal(base, "default") ? add_default(composer, layer) : add_profile(composer, base)) < 0)
        return fail(composer->fault, "%s: extends: %s", origin, composer->fault->text);
    /* Whoever may use a profile gains none that extends it. */
    list_free(&composer->grant->users);
    list_free(&composer->grant->groups);
    return add_layer(composer, layer, origin);
}

static json_t *load(const void *text, size_t length, size_t most, const char *origin,
                    struct fault *fault)
{
    if (length <= most)
        return document_load(text, length, origin, fault);
    fault_set(fault, 0, "%s: a grant takes at most %zu MiB", origin, most / MIB);
    return NULL;
}

static int add_text(struct composer *composer, const void *text, size_t length, size_t most,
                    const char *origin)
{
    AUTO_DOCUMENT json_t *layer = load(text, length, most, origin, composer->fault);
    return layer ? add_document(composer, layer, origin) : -1;
}

/* A profile that was already read is passed over, so a user's can extend the shipped one of the
 * same name, and a cycle ends. */
static int add_profile(struct composer *composer, const char *name)
{
    static const char *const endings[] = {".json", ".grant.json"};
    struct list *files = &composer->grant->files;
    struct fault *fault = composer->fault;
    bool seen = false;

    if (!name_is_valid(name))
        return fail(fault, "\"%.200s\" is not a profile's name; give a file with --grant", name);
    if (!composer->folders.count)
        return fail(fault, "only \"default\" can be extended here");
    for (size_t i = 0; i < composer->folders.count * COUNT(endings); i++) {
        const char *folder = composer->folders.items[i / COUNT(endings)];
        AUTO_FREE char *path = xformat("%s/%s%s", folder, name, endings[i % COUNT(endings)]);
        AUTO_BUF struct buf text = BUF(GRANT_MAX_SIZE);
        if (list_has(files, path)) {
            seen = true;
        } else if (read_file(AT_FDCWD, path, &text) == 0) {
            list_add(files, path);
            if (files->count > MAX_PROFILES)
                return fail(fault, "more than %d grants extend one another", MAX_PROFILES);
            return add_text(composer, text.data, text.length, GRANT_MAX_SIZE, path);
        } else if (errno != ENOENT && errno != ENOTDIR) {
            return fail_errno(fault, "cannot read the profile %s", path);
        }
    }
    if (seen)
        return fail(fault, "the profile \"%s\" extends itself; remove one \"extends\"", name);
    return fail(fault, "there is no profile \"%s\"; save one as %s/%s.json", name,
                composer->folders.items[0], name);
}

static void add_flag_entry(json_t *layer, enum tool_id tool, char *const *values, size_t count)
{
    if (count == 0)
        return;

    json_t *entry = document_made(json_object());
    document_set(entry, "name", document_string(tool_name(tool)));
    for (size_t i = 0; i < count; i++)
        document_append(entry, tool_is_fs(tool) ? "scope" : "allowlist",
                        document_string(values[i]));
    document_append(layer, "tools", entry);
}

static int add_flags(struct composer *composer, const Portero__Launch *launch)
{
    AUTO_DOCUMENT json_t *layer = document_made(json_object());

    add_flag_entry(layer, TOOL_FS_READ, launch->read, launch->n_read);
    add_flag_entry(layer, TOOL_FS_READ, launch->write, launch->n_write);
    add_flag_entry(layer, TOOL_FS_WRITE, launch->write, launch->n_write);
    add_flag_entry(layer, TOOL_WEB_GET, launch->web, launch->n_web);
    if (add_layer(composer, layer, "flags") == 0)
        return 0;
    /* The way to a value means nothing to someone who typed a flag. */
    const char *text = composer->fault->text, *problem = strstr(text, "]: ");
    return fail(composer->fault, "%s: %s",
                strstr(text, "].allowlist[") ? "--web" : "--read or --write",
                problem ? problem + strlen("]: ") : text);
}

static struct grant *finish(struct composer *composer, const char *origin)
{
    struct grant *grant = composer->grant;

    if (grant_check_default(grant, grant->site.home, composer->fault) < 0)
        return NULL;
    if (grant_finish(grant, composer->fault) < 0) {
        fault_set(composer->fault, 0, "%s: %s", origin, composer->fault->text);
        return NULL;
    }
    grant->json = document_dump(composer->whole, false);
    return take_pointer(&composer->grant);
}

struct grant *grant_parse(const void *text, size_t length, const char *origin,
                          const struct grant_site *site, struct fault *fault)
{
    AUTO_COMPOSER struct composer composer = composer_new(site, fault);

    if (add_text(&composer, text, length, MAX_WHOLE_SIZE, origin) < 0)
        return NULL;
    return finish(&composer, origin);
}

static bool has_grant_file(const Portero__Launch *launch)
{
    return *launch->grant_path || launch->grant_text.len;
}

static const char *origin_of(const Portero__Launch *launch)
{
    return *launch->grant_path ? launch->grant_path
           : *launch->profile  ? launch->profile
                               : "the grant";
}

static int add_user_layers(struct composer *composer, const Portero__Launch *launch)
{
    if (has_grant_file(launch) && *launch->profile)
        return fail(composer->fault,
                    "give --grant or --profile, not both; to combine them, add "
                    "\"extends\": \"%s\" to the grant",
                    launch->profile);
    if (!has_grant_file(launch) && (!*launch->profile || equal(launch->profile, "default")))
        return add_default(composer, NULL);
    list_take(&composer->folders,
              path_join(composer->grant->site.home, ".config/portero/profiles"));
    list_take(&composer->folders, place_installed("share/portero/profiles"));
    if (*launch->profile)
        return add_profile(composer, launch->profile);
    if (*launch->grant_path)
        list_add(&composer->grant->files, launch->grant_path);
    return add_text(composer, launch->grant_text.data, launch->grant_text.len, GRANT_MAX_SIZE,
                    origin_of(launch));
}

struct grant *grant_compose(const Portero__Launch *launch, const char *state, struct fault *fault)
{
    struct grant_site site = {launch->cwd, launch->home, (char *)state};
    AUTO_COMPOSER struct composer composer = composer_new(&site, fault);

    if (add_user_layers(&composer, launch) < 0 || add_flags(&composer, launch) < 0)
        return NULL;
    return finish(&composer, origin_of(launch));
}

struct grant *grant_load_profile(const char *name, const char *folder,
                                 const struct grant_site *site, struct fault *fault)
{
    AUTO_COMPOSER struct composer composer = composer_new(site, fault);

    list_add(&composer.folders, folder);
    if (!*name) {
        fault_set(fault, 0, "the system broker runs profiles only; add --profile NAME");
        return NULL;
    }
    return add_profile(&composer, name) < 0 ? NULL : finish(&composer, name);
}

struct grant *grant_parse_profile(const void *text, size_t length, const char *origin,
                                  const struct list *folders, const struct grant_site *site,
                                  struct fault *fault)
{
    AUTO_COMPOSER struct composer composer = composer_new(site, fault);

    for (size_t i = 0; i < folders->count; i++)
        list_add(&composer.folders, folders->items[i]);
    list_add(&composer.grant->files, origin);
    if (add_text(&composer, text, length, GRANT_MAX_SIZE, origin) < 0)
        return NULL;
    return finish(&composer, origin);
}

static int add_narrowing(struct composer *composer, json_t *bound, const char *name, json_t *own,
                         const char *origin)
{
    const char *base = json_string_value(json_object_get(own, "extends"));
    AUTO_DOCUMENT json_t *kept = document_made(json_deep_copy(bound));

    if (base && !equal(base, name))
        return fail(composer->fault, "%s: extends: only the profile \"%s\" can be extended here",
                    origin, name);
    if (!base && json_object_get(own, "tools")) {
        json_object_del(kept, "tools");
        json_object_del(kept, "extends");
    }
    json_object_del(bound, "extends");
    json_object_del(kept, "runtime"); /* inherited */
    json_object_del(own, "users");
    json_object_del(own, "groups");
    document_set(own, "within", json_incref(bound));
    return add_document(composer, kept, name) < 0 ? -1 : add_layer(composer, own, origin);
}

struct grant *grant_narrow(const struct grant *profile, const char *name, const void *text,
                           size_t length, const char *origin, struct fault *fault)
{
    AUTO_COMPOSER struct composer composer = composer_new(&profile->site, fault);
    AUTO_DOCUMENT json_t *bound = document_load(profile->json, strlen(profile->json), name, fault);
    AUTO_DOCUMENT json_t *own = bound ? load(text, length, GRANT_MAX_SIZE, origin, fault) : NULL;

    if (!own || add_narrowing(&composer, bound, name, own, origin) < 0)
        return NULL;
    return finish(&composer, origin);
}
