/* Builds one grant from its layers: the default, profiles, the grant file and the flags. Each is
 * read by itself, so that a fault names the right file, and is merged into one document. */
#include <fcntl.h>

#include "broker/launcher/grant/bounds.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "tools/grant/load.h"
#include "tools/grant/merge.h"
#include "tools/grant/reader.h"
#include "tools/grant/setup.h"

enum {
    MAX_CHAIN = 8,      /* files that extend one another */
    MAX_PROFILES = 256, /* in all, counted each time that one is named */
    MAX_WHOLE_SIZE = 16 * GRANT_MAX_SIZE,
};

static const char default_grant[] = "{\"agent\": \"default\", \"tools\": ["
                                    "{\"name\": \"fs.read\", \"scope\": [\".\"]},"
                                    "{\"name\": \"fs.write\", \"scope\": [\".\"]}]}";

struct composer {
    struct grant *grant;
    json_t *whole;
    struct list folders; /* where profiles are looked for, in order */
    struct list chain;   /* the files that are being read, each extending the next */
    size_t profile_count;
    bool is_users;             /* for a user's own run, so `setup` applies */
    bool has_add_on, has_base; /* a file with "addOn" was read; one without it has "tools" */
    struct fault *fault;
};

static void composer_free(struct composer *composer)
{
    grant_free(composer->grant);
    json_decref(composer->whole);
    list_free(&composer->folders);
    list_free(&composer->chain);
}
#define AUTO_COMPOSER __attribute__((cleanup(composer_free)))

static struct composer composer_new(const struct grant_site *site, struct fault *fault)
{
    return (struct composer){
        .grant = grant_new(site), .whole = document_made(json_object()), .fault = fault};
}

static void note_origin(struct grant *grant, char *setting, const char *origin)
{
    list_take(&grant->origins, setting);
    list_add(&grant->origins, origin);
}

/* So that a site policy can say where a setting is that it refuses. The layer is valid. */
static void note_origins(struct grant *grant, json_t *layer, const char *origin)
{
    const char *key, *limit;
    json_t *value, *element;
    size_t index;

    json_object_foreach (layer, key, value)
        if (equal(key, "env") || equal(key, "ask"))
            json_array_foreach (value, index, element)
                note_origin(grant, xformat("%s \"%s\"", key, json_string_value(element)), origin);
        else if (equal(key, "limits"))
            json_object_foreach (value, limit, element)
                note_origin(grant, xformat("limits.%s", limit), origin);
        else
            note_origin(grant, xstrdup(key), origin);
}

static int merge_in(struct composer *composer, json_t *layer, const char *origin)
{
    struct field top = {.value = layer, .key = origin, .fault = composer->fault};

    if ((composer->is_users && setup_adapt(layer, composer->whole, origin, &composer->grant->site,
                                           composer->fault) < 0) ||
        grant_read(composer->grant, &top, LAYER_AGENT) < 0)
        return -1;
    merge_layer(composer->whole, layer);
    return 0;
}

static int add_layer(struct composer *composer, json_t *layer, const char *origin)
{
    if (merge_in(composer, layer, origin) < 0)
        return -1;
    note_origins(composer->grant, layer, origin);
    return 0;
}

static bool has_element(const json_t *array, const json_t *wanted)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), wanted))
            return true;
    return false;
}

/* A whole grant both says that it extends the default and spells its entries out. `next` is the
 * layer that follows, so that they are not added twice. */
static int add_default(struct composer *composer, const json_t *next)
{
    AUTO_DOCUMENT json_t *layer = document_made(json_loads(default_grant, 0, NULL));
    const json_t *own = json_object_get(layer, "tools"), *theirs = json_object_get(next, "tools");

    if (composer->grant->builds_on_default)
        return 0;
    composer->grant->builds_on_default = true;
    document_set(composer->whole, "extends", document_string("default"));
    if (has_element(theirs, json_array_get(own, 0)) && has_element(theirs, json_array_get(own, 1)))
        json_object_del(layer, "tools");
    if (composer->grant->agent)
        json_object_del(layer, "agent");
    return add_layer(composer, layer, "the default grant");
}

static int keep_peers_strict(struct composer *composer, const struct peers *peers)
{
    AUTO_DOCUMENT json_t *layer = peers_after(peers, composer->whole, composer->fault);
    return layer ? merge_in(composer, layer, "the profiles") : -1;
}

static int add_profile(struct composer *composer, const char *name);

static int add_peers(struct composer *composer, struct peers *peers, const struct list *names,
                     const json_t *next)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        peers_before(peers, composer->whole);
        if ((equal(name, "default") ? add_default(composer, next) : add_profile(composer, name)) <
                0 ||
            keep_peers_strict(composer, peers) < 0)
            return -1;
    }
    return 0;
}

static int add_document(struct composer *composer, json_t *layer, const char *origin)
{
    struct field top = {.value = layer, .key = origin, .fault = composer->fault};
    AUTO_PEERS struct peers peers = peers_begin(composer->whole);
    AUTO_LIST struct list bases = {0};
    bool is_add_on = false;

    if (read_bases(&top, &bases) < 0 || field_bool(&top, "addOn", &is_add_on) < 0)
        return -1;
    if (add_peers(composer, &peers, &bases, layer) < 0)
        return fail(composer->fault, "%s: extends: %s", origin, composer->fault->text);
    composer->has_add_on |= is_add_on;
    composer->has_base |= !is_add_on && json_object_get(layer, "tools");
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

/* What a file allows is added once. What it restricts counts each time that it is named, since a
 * profile in between may have loosened that. */
static int add_file(struct composer *composer, const void *text, size_t length, const char *path)
{
    static const char *const once[] = {"tools", "runtime", "env",  "ask",
                                       "never", "within",  "setup"};
    AUTO_DOCUMENT json_t *layer = load(text, length, GRANT_MAX_SIZE, path, composer->fault);
    struct list *chain = &composer->chain;

    if (!layer)
        return -1;
    if (chain->count == MAX_CHAIN)
        return fail(composer->fault, "more than %d grants extend one another", MAX_CHAIN);
    if (!list_has(&composer->grant->files, path))
        list_add(&composer->grant->files, path);
    else
        for (size_t i = 0; i < COUNT(once); i++)
            json_object_del(layer, once[i]);
    list_add(chain, path);
    int result = add_document(composer, layer, path);
    free(take_pointer(&chain->items[--chain->count]));
    return result;
}

/* A profile that is being read is passed over, so a user's can extend the shipped one of the same
 * name, and a cycle ends. */
static int add_profile(struct composer *composer, const char *name)
{
    static const char *const endings[] = {".json", ".grant.json"};
    struct fault *fault = composer->fault;
    bool seen = false;

    if (!name_is_valid(name))
        return fail(fault, "\"%.200s\" is not a profile's name; give a file with --grant", name);
    if (!composer->folders.count)
        return fail(fault, "only \"default\" can be extended here");
    if (++composer->profile_count > MAX_PROFILES)
        return fail(fault, "profiles are named more than %d times; extend fewer", MAX_PROFILES);
    for (size_t i = 0; i < composer->folders.count * COUNT(endings); i++) {
        const char *folder = composer->folders.items[i / COUNT(endings)];
        AUTO_FREE char *path = xformat("%s/%s%s", folder, name, endings[i % COUNT(endings)]);
        AUTO_BUF struct buf text = BUF(GRANT_MAX_SIZE);
        if (list_has(&composer->chain, path)) {
            seen = true;
        } else if (read_file(AT_FDCWD, path, &text) == 0) {
            return add_file(composer, text.data, text.length, path);
        } else if (errno != ENOENT && errno != ENOTDIR) {
            return fail_errno(fault, "cannot read the profile %s", path);
        }
    }
    if (seen)
        return fail(fault, "the profile \"%s\" extends itself; remove one \"extends\"", name);
    return fail(fault, "there is no profile \"%s\"; save one as %s/%s.json", name,
                composer->folders.items[0], name);
}

static void note_flag(struct grant *grant, size_t first_entry, json_t *layer, enum grant_flag flag)
{
    AUTO_FREE char *origin = xformat("--%s", grant_flag_name(flag));

    note_origins(grant, layer, origin);
    for (size_t i = first_entry; i < grant->entry_count; i++) {
        free(grant->entries[i].origin);
        grant->entries[i].origin = xstrdup(origin);
    }
}

static int add_flags(struct composer *composer, const struct grant_flags *flags)
{
    for (enum grant_flag flag = FLAG_READ; flag < FLAG_PROFILE; flag++) {
        if (!grant_flag_values(flags, flag)->count)
            continue;
        AUTO_DOCUMENT json_t *layer = grant_flag_layer(flags, flag);
        size_t first = composer->grant->entry_count;
        if (merge_in(composer, layer, "") == 0) {
            note_flag(composer->grant, first, layer, flag);
            continue;
        }
        /* A value's place in the layer means nothing to someone who typed a flag. */
        const char *text = composer->fault->text + strspn(composer->fault->text, ": ");
        const char *problem = strstr(text, ": ");
        return fail(composer->fault, "--%s: %s", grant_flag_name(flag),
                    problem ? problem + strlen(": ") : text);
    }
    return 0;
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

static const char *origin_of(const Portero__Launch *launch, const struct list *profiles)
{
    return *launch->grant_path    ? launch->grant_path
           : profiles->count == 1 ? profiles->items[0]
                                  : "the grant";
}

static int add_grant_file(struct composer *composer, const Portero__Launch *launch)
{
    const ProtobufCBinaryData *text = &launch->grant_text;

    if (*launch->grant_path)
        return add_file(composer, text->data, text->len, launch->grant_path);
    return add_text(composer, text->data, text->len, GRANT_MAX_SIZE, "the grant");
}

static int add_user_layers(struct composer *composer, const Portero__Launch *launch,
                           const struct list *profiles)
{
    AUTO_PEERS struct peers peers = peers_begin(composer->whole);

    if (!has_grant_file(launch) && !profiles->count)
        return add_default(composer, NULL);
    list_take(&composer->folders,
              path_join(composer->grant->site.home, ".config/portero/profiles"));
    list_take(&composer->folders, place_installed("share/portero/profiles"));
    if (add_peers(composer, &peers, profiles, NULL) < 0)
        return -1;
    if (has_grant_file(launch)) {
        peers_before(&peers, composer->whole);
        if (add_grant_file(composer, launch) < 0 || keep_peers_strict(composer, &peers) < 0)
            return -1;
    }
    return composer->has_add_on && !composer->has_base ? add_default(composer, NULL) : 0;
}

struct grant *grant_compose(const Portero__Launch *launch, const struct grant_flags *flags,
                            const char *state, struct fault *fault)
{
    struct grant_site site = {launch->cwd, launch->home, (char *)state};
    AUTO_COMPOSER struct composer composer = composer_new(&site, fault);
    const struct list *profiles = grant_flag_values(flags, FLAG_PROFILE);

    composer.is_users = true;
    if (add_user_layers(&composer, launch, profiles) < 0 || add_flags(&composer, flags) < 0)
        return NULL;
    return finish(&composer, origin_of(launch, profiles));
}

struct grant *grant_from_flags(const struct grant_flags *flags, const struct grant_site *site,
                               struct fault *fault)
{
    AUTO_COMPOSER struct composer composer = composer_new(site, fault);
    return add_flags(&composer, flags) < 0 ? NULL : finish(&composer, "the flags");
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
    return add_file(&composer, text, length, origin) < 0 ? NULL : finish(&composer, origin);
}

static int add_narrowing(struct composer *composer, json_t *bound, const char *name, json_t *own,
                         const char *origin)
{
    struct field top = {.value = own, .key = origin, .fault = composer->fault};
    AUTO_DOCUMENT json_t *kept = document_made(json_deep_copy(bound));
    AUTO_LIST struct list bases = {0};

    if (read_bases(&top, &bases) < 0)
        return -1;
    for (size_t i = 0; i < bases.count; i++)
        if (!equal(bases.items[i], name))
            return fail(composer->fault,
                        "%s: extends: only the profile \"%s\" can be extended here", origin, name);
    if (!bases.count && json_object_get(own, "tools")) {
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
