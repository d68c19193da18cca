/* Reads the site policy, with the grant's own reader. Pure. */
#include "tools/grant/site.h"

#include <sodium.h>

#include "broker/launcher/grant/encode.h"
#include "proto/path.h"
#include "proto/places.h"
#include "tools/grant/reader.h"

#define OWN_KEYS "requireSystem connectTo cacert proxyVariables"
#define GRANT_KEYS "never deny protect ask env keep limits witness stage undoMiB version $schema"

static void bound(struct site_bounds *bounds, const char *tools)
{
    AUTO_FREE char *names = xstrdup(tools);

    for (char *rest = names, *name; (name = strsep(&rest, " "));)
        if (!list_has(&bounds->bounded, name))
            list_add(&bounds->bounded, name);
}

/* A bound on one tool would be worth little if another reached the same things freely. */
static const char *family_of(const struct grant_entry *entry)
{
    if (tool_is_web(entry->tool) || entry->tool == TOOL_NET_CONNECT)
        return "web.get web.request net.connect";
    return entry->tool == TOOL_FS_READ ? "fs.read fs.list fs.write"
           : entry->tool == TOOL_MCP   ? "mcp.*"
                                       : entry->name;
}

static int check_fixed(const struct field *object, const struct scope *scope)
{
    if (!scope->written || !scope_is_relative(scope))
        return 0;
    return field_fail(object,
                      "\"%.200s\" would start wherever a user chooses to work; write a whole "
                      "path, or one that starts with ~/",
                      scope->written);
}

static int check_entry(const struct field *object, const struct grant_entry *entry)
{
    static const char *const for_grants[] = {"grant", "secret"};

    for (size_t i = 0; i < COUNT(for_grants); i++)
        if (json_object_get(object->value, for_grants[i]))
            return field_fail(object, "\"%s\" is for each grant to say; remove it", for_grants[i]);
    for (size_t i = 0; i < entry->scope_count; i++)
        if (check_fixed(object, &entry->scopes[i]) < 0)
            return -1;
    for (size_t i = 0; i < entry->endpoint_count; i++)
        if (check_fixed(object, &entry->endpoints[i].socket) < 0)
            return -1;
    for (size_t i = 0; i < entry->database_count; i++)
        if (check_fixed(object, &entry->databases[i].file) < 0)
            return -1;
    return 0;
}

/* An entry asks for approval, or withholds `trusted`, only if it says so. */
static struct grant_entry *add_entry(struct grant *rules, const struct field *object)
{
    if (read_entry(object, rules) < 0)
        return NULL;
    struct grant_entry *entry = &rules->entries[rules->entry_count - 1];

    if (entry->tool == TOOL_WEB_REQUEST)
        entry->needs_approval =
            json_is_true(json_object_get(object->value, "requiresHumanApproval"));
    if (entry->jail && !entry->jail->agent) /* unused, but sent along */
        entry->jail->agent = xstrdup(rules->agent);
    entry->trusted = !json_is_false(json_object_get(object->value, "trusted"));
    return entry;
}

/* The same paths once more, for the other file tool, without the entry's conditions. */
static void add_file_twin(struct grant *rules, size_t index, enum tool_id tool)
{
    struct grant_entry *twin = grant_add_entry(rules, tool_name(tool));
    const struct grant_entry *entry = &rules->entries[index];

    twin->origin = xstrdup(entry->origin);
    for (size_t i = 0; i < entry->scope_count; i++)
        scope_copy(APPEND(twin->scopes, twin->scope_count), &entry->scopes[i]);
}

static int read_bound(const struct field *object, void *context)
{
    static const char *const methods[] = {"GET",   "HEAD",   "POST",   "PUT",
                                          "PATCH", "DELETE", "OPTIONS"};
    struct site_bounds *bounds = context;
    struct grant_entry *entry = add_entry(bounds->rules, object);

    if (!entry || check_entry(object, entry) < 0)
        return -1;
    bound(bounds, family_of(entry));
    if (entry->tool != TOOL_WEB_REQUEST || entry->methods.count)
        return 0;
    /* Without `methods` it covers reading too. */
    if (!(entry = add_entry(bounds->rules, object)))
        return -1;
    for (size_t i = 0; i < COUNT(methods); i++)
        list_add(&entry->methods, methods[i]);
    return 0;
}

/* What may be written may be read; and what may be read may be written, if nothing says where. */
static void complete_files(struct grant *rules)
{
    size_t count = rules->entry_count;
    bool bounds_writes = false;

    for (size_t i = 0; i < count; i++)
        bounds_writes |= rules->entries[i].tool == TOOL_FS_WRITE;
    for (size_t i = 0; i < count; i++)
        if (rules->entries[i].tool == (bounds_writes ? TOOL_FS_WRITE : TOOL_FS_READ))
            add_file_twin(rules, i, bounds_writes ? TOOL_FS_READ : TOOL_FS_WRITE);
}

static int refuse_exception(const struct field *field, void *unused UNUSED)
{
    if (*json_string_value(field->value) != '!')
        return 0;
    return field_fail(field, "an exception here would lift a grant's own patterns too; write "
                             "narrower patterns without it");
}

static char *as_pattern(const char *path)
{
    AUTO_BUF struct buf text = BUF(64 * KIB);

    for (; *path; path++) {
        if (strchr("\\*?[{$,", *path))
            buf_add_byte(&text, '\\');
        buf_add_byte(&text, (uint8_t)*path);
    }
    return xstrdup(buf_text(&text));
}

/* A user chooses HOME and the working directory, so neither may move a pattern off its place. */
static void anchor_patterns(struct list *patterns, const char *account_home, const char *home)
{
    AUTO_FREE char *root = as_pattern(account_home);

    for (size_t i = 0, count = patterns->count; i < count; i++) {
        const char *text = patterns->items[i];
        if ((equal(text, "~") || starts_with(text, "~/")) && !equal(account_home, home))
            list_take(patterns, xformat("/%s%s", root, text + 1));
        else if (*text == '/' && text[1] != '/')
            list_take(patterns, xformat("/%s", text));
    }
}

static int read_rules(struct site_policy *policy, const struct field *top)
{
    AUTO_DOCUMENT json_t *rest = document_made(json_copy(top->value));
    AUTO_FREE char *own_keys = xstrdup(OWN_KEYS " tools");
    struct field shared = *top;

    for (char *keys = own_keys, *key; (key = strsep(&keys, " "));)
        json_object_del(rest, key);
    shared.value = rest;
    if (grant_read(policy->bounds.rules, &shared, LAYER_BOUND) < 0 ||
        field_each(top, "deny", refuse_exception, NULL) < 0 ||
        field_each(top, "protect", refuse_exception, NULL) < 0)
        return -1;
    return field_each(top, "tools", read_bound, &policy->bounds);
}

int site_policy_parse(struct site_policy *policy, const void *text, size_t length,
                      const char *account_home, const struct grant_site *site, struct fault *fault)
{
    *policy = (struct site_policy){.connect_to = true, .cacert = true, .proxy_variables = true};
    if (!length)
        return 0;
    crypto_hash_sha256(policy->sha256, text, length);
    struct grant *rules = policy->bounds.rules =
        grant_new(&(struct grant_site){site->cwd, (char *)account_home, site->state});
    rules->agent = xstrdup("site");
    policy->document = document_load(text, length, SITE_POLICY, fault);
    struct field top = {.value = policy->document, .key = SITE_POLICY, .fault = fault};
    if (!policy->document || field_check_keys(&top, "tools " GRANT_KEYS " " OWN_KEYS) < 0 ||
        read_rules(policy, &top) < 0)
        return -1;
    complete_files(rules);
    anchor_patterns(&rules->deny, account_home, site->home);
    anchor_patterns(&rules->protect, account_home, site->home);

    /* Each can lead a connection to a listed host somewhere else. */
    policy->connect_to = policy->cacert = policy->proxy_variables =
        !list_has(&policy->bounds.bounded, "net.connect");
    if (field_bool(&top, "connectTo", &policy->connect_to) < 0 ||
        field_bool(&top, "cacert", &policy->cacert) < 0 ||
        field_bool(&top, "proxyVariables", &policy->proxy_variables) < 0)
        return -1;
    return field_bool(&top, "requireSystem", &policy->requires_system);
}

void site_policy_free(struct site_policy *policy)
{
    grant_free(policy->bounds.rules);
    list_free(&policy->bounds.bounded);
    json_decref(policy->document);
}

int site_policy_attach(const struct site_policy *policy, Portero__Grant *message,
                       struct fault *fault)
{
    if (!policy->document)
        return 0;
    AUTO_MESSAGE Portero__Grant *rules = grant_encode(policy->bounds.rules, fault);
    if (!rules)
        return -1;
    Portero__SitePolicy *to = message->site = xcalloc(1, sizeof(*to));

    portero__site_policy__init(to);
    to->rules = take_pointer(&rules->policy);
    for (size_t i = 0; i < policy->bounds.bounded.count; i++)
        *APPEND(to->bounded, to->n_bounded) = xstrdup(policy->bounds.bounded.items[i]);
    if (json_object_get(policy->document, "env"))
        *APPEND(to->bounded, to->n_bounded) = xstrdup("env");
    to->sha256 = (ProtobufCBinaryData){sizeof(policy->sha256), xcalloc(1, sizeof(policy->sha256))};
    memcpy(to->sha256.data, policy->sha256, sizeof(policy->sha256));
    return 0;
}
