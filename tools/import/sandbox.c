/* Claude Code's `sandbox`, which is also the form of the sandbox runtime's own settings file. */
#include "broker/policy/pattern.h"
#include "proto/path.h"
#include "tools/import/import.h"

static char *sandbox_path(const struct import *import, const char *text)
{
    const struct grant_site *site = import->site;

    if (equal(text, "~") || starts_with(text, "~/"))
        return paths_from(import, site->home, text + 1);
    return paths_from(import,
                      text[0] == '/'                ? "/"
                      : import->file->root_is_guess ? site->cwd
                                                    : import->file->root,
                      text);
}

/* Whether one of a list's plain paths is at or below `path`; or, with `above`, at or above it. */
static bool lists_path(const struct import *import, const json_t *list, const char *path,
                       bool above)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        AUTO_FREE char *pattern = sandbox_path(import, text ? text : "*");
        AUTO_FREE char *listed = paths_literal(import, pattern);
        if (listed && (above ? path_below(path, listed) : path_below(listed, path)))
            return true;
    }
    return false;
}

/* Those sandboxes show everything, so people deny a whole region and reopen parts of it. Here it is
 * closed to begin with, and `deny` would close those parts again. */
static bool is_closed_already(const struct import *import, const json_t *filesystem,
                              const char *path)
{
    AUTO_FREE char *denied = paths_literal(import, path);
    const json_t *reopened = json_object_get(filesystem, "allowRead");
    const char *cwd = import->site->cwd;

    return denied && lists_path(import, reopened, denied, false) && !path_below(denied, cwd) &&
           !lists_path(import, reopened, denied, true) &&
           !lists_path(import, json_object_get(filesystem, "allowWrite"), denied, true) &&
           (!path_below(cwd, denied) || lists_path(import, reopened, cwd, true));
}

static void import_path(struct import *import, const char *key, const char *text)
{
    AUTO_FREE char *path = sandbox_path(import, text);

    if (import->stance == STANCE_DENY && strchr(text, '?'))
        report_difference(import, "its ? matches no character outside ASCII");
    if (equal(key, "allowRead") && import->merged.managed_reads_only &&
        import->file->source != SOURCE_MANAGED)
        report(import, FATE_UNSUPPORTED, "managed settings set allowManagedReadPathsOnly");
    else if (equal(key, "denyRead") &&
             is_closed_already(import, import->field->parent->parent->value, path))
        report(import, FATE_KEPT, "nothing there is readable unless another rule names it");
    else
        paths_import(import, path, ends_with(key, "Write"));
}

static void import_host(struct import *import, UNUSED const char *key, const char *text)
{
    host_rule_import(import, text, true);
}

static void import_socket(struct import *import, UNUSED const char *key, const char *text)
{
    AUTO_FREE char *item = xformat("unix:%s", text);
    const char *problem =
        text[0] == '@' ? "an abstract socket cannot be granted" : optional_path_misreading(text);

    if (problem) {
        report(import, FATE_UNSUPPORTED, "%s", problem);
        return;
    }
    if (import->merged.managed_domains_only && import->file->source != SOURCE_MANAGED) {
        report(import, FATE_UNSUPPORTED, "managed settings set allowManagedDomainsOnly");
        return;
    }
    draft_item(import, TOOL_NET_CONNECT, true, document_string(item));
    report(import, FATE_CHANGED,
           "net.connect \"%s\" with approval, as a host's socket can act with "
           "all its owner's rights",
           item);
}

static void import_way_out(struct import *import, UNUSED const char *key, UNUSED const char *text)
{
    report(import, FATE_UNSUPPORTED,
           "there is no way out of a capsule; it runs inside like the rest");
}

static void import_secret_file(struct import *import, UNUSED const char *key, const char *text)
{
    const char *mode = json_string_value(json_object_get(import->field->value, "mode"));
    AUTO_FREE char *path = sandbox_path(import, text);

    if (!mode || !equal(mode, "mask") || pattern_problem(path)) {
        paths_import(import, path, false);
        return;
    }
    draft_list(import, "deny", path);
    report(import, FATE_CHANGED,
           "deny \"%s\", hidden rather than masked; store its key with "
           "`portero secret set`",
           path);
}

static void import_secret_variable(struct import *import, UNUSED const char *key, const char *text)
{
    const char *mode = json_string_value(json_object_get(import->field->value, "mode"));

    if (mode && equal(mode, "mask"))
        report(import, FATE_CHANGED,
               "%.100s stays out; for a placeholder, run `portero secret set NAME "
               "--host HOST --env %.100s` and name it under \"secret\"",
               text, text);
    else
        report(import, FATE_KEPT, "%.100s stays out, as does every variable not under \"env\"",
               text);
}

static const struct list_rule {
    const char *section, *key;
    enum stance stance;
    void (*import)(struct import *import, const char *key, const char *text);
    const char *field; /* that holds the text, where the items are objects */
} list_rules[] = {
    {"filesystem", "denyRead", STANCE_DENY, import_path, NULL},
    {"filesystem", "denyWrite", STANCE_DENY, import_path, NULL},
    {"filesystem", "allowRead", STANCE_ALLOW, import_path, NULL},
    {"filesystem", "allowWrite", STANCE_ALLOW, import_path, NULL},
    {"network", "deniedDomains", STANCE_DENY, import_host, NULL},
    {"network", "allowedDomains", STANCE_ALLOW, import_host, NULL},
    {"network", "allowUnixSockets", STANCE_ALLOW, import_socket, NULL},
    {"credentials", "files", STANCE_DENY, import_secret_file, "path"},
    {"credentials", "envVars", STANCE_DENY, import_secret_variable, "name"},
    {"", "excludedCommands", STANCE_ALLOW, import_way_out, NULL},
};

struct listing {
    struct import *import;
    const struct list_rule *rule;
};

static int import_item(const struct field *field, void *context)
{
    const struct listing *listing = context;
    struct import *import = listing->import;
    const char *key = json_is_object(field->value) ? listing->rule->field : NULL;
    struct field holder = key ? field_key(field, key) : *field;
    const char *text = field_string(&holder);

    if (!text)
        return -1;
    import->field = field;
    if (import->stance == STANCE_ALLOW && !import->file->is_runtime && !import->merged.sandbox_on)
        report_difference(import, "Claude Code applies it only once sandbox.enabled is set");
    listing->rule->import(import, listing->rule->key, text);
    return 0;
}

static void import_switch(struct import *import, const struct field *field)
{
    /* Each is kept if it has the value that a capsule always has. */
    static const struct {
        const char *key;
        bool always;
        const char *reason;
    } switches[] = {
        {"enabled", true, "a capsule is always on"},
        {"failIfUnavailable", true, "without a capsule nothing runs"},
        {"autoAllowBashIfSandboxed", true, "inside a capsule, commands run unasked"},
        {"allowUnsandboxedCommands", false,
         "there is no way out of a capsule, so no retry outside"},
        {"enableWeakerNestedSandbox", false, "there is no weaker capsule"},
        {"enableWeakerNetworkIsolation", false, "there is no weaker capsule"},
        {"allowAllUnixSockets", false, "a host's socket is granted by name, under net.connect"},
        {"allowLocalBinding", false, "the host reaches a capsule's port only under net.listen"},
        {"allowGitConfig", false, "git's config is writable only if a scope names it"},
    };

    import->field = field;
    for (size_t i = 0; i < COUNT(switches); i++)
        if (equal(field->key, switches[i].key)) {
            bool same =
                json_is_boolean(field->value) && json_is_true(field->value) == switches[i].always;
            report(import, same ? FATE_KEPT : FATE_UNSUPPORTED, "%s", switches[i].reason);
            return;
        }
    merge_report(import);
}

static int import_section(struct import *import, const struct field *section, const char *name)
{
    const char *key;
    json_t *value;

    if (section->value && !json_is_object(section->value))
        return field_fail(section, "this must be an object, in { }");
    json_object_foreach (section->value, key, value) {
        struct field field = field_key(section, key);
        struct listing listing = {import, NULL};
        bool is_section = false;
        for (size_t i = 0; i < COUNT(list_rules); i++) {
            is_section |= !*name && *key && equal(key, list_rules[i].section);
            if (equal(name, list_rules[i].section) && equal(key, list_rules[i].key))
                listing.rule = &list_rules[i];
        }
        if (is_section && import_section(import, &field, key) < 0)
            return -1;
        if (listing.rule && listing.rule->stance == import->stance &&
            field_each(section, key, import_item, &listing) < 0)
            return -1;
        if (!is_section && !listing.rule && import->stance == STANCE_ALLOW &&
            !equal(key, "$schema"))
            import_switch(import, &field);
    }
    return 0;
}

int sandbox_import(struct import *import, const struct field *sandbox)
{
    return import_section(import, sandbox, "");
}
