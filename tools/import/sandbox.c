/* Claude Code's `sandbox`, which is also the form of the sandbox runtime's own settings file. */
#include "broker/policy/pattern.h"
#include "proto/path.h"
#include "proto/text.h"
#include "tools/import/import.h"

/* What is wrong with it as an item of an allowlist, by the grant's own reader. */
static bool host_is_valid(const struct import *import, const char *host, struct fault *fault)
{
    AUTO_BUF struct buf text = BUF(4 * MIB);

    buf_add_text(&text, "{\"tools\": [{\"name\": \"web.get\", \"allowlist\": [");
    text_json(&text, host, strlen(host));
    buf_add_text(&text, "]}]}");
    AUTO_GRANT struct grant *grant = grant_parse(text.data, text.length, "", import->site, fault);
    if (!grant && strstr(fault->text, "]: "))
        fault_set(fault, 0, "%s", strstr(fault->text, "]: ") + strlen("]: "));
    return grant;
}

static void deny_everywhere(struct import *import, const char *port)
{
    if (*port && !equal(port, ":80") && !equal(port, ":443")) {
        list_add(&import->denied_ports, port);
        report(import, FATE_KEPT, "no host is granted on that port");
        return;
    }
    draft_list(import, "never", "web.*");
    list_add(&import->denied_ports, port);
    report(import, *port ? FATE_CHANGED : FATE_KEPT, "never web.*");
}

static void allow_host(struct import *import, const char *host, bool every_method)
{
    bool waits = import->stance == STANCE_ASK || (!every_method && import->ask_all[TOOL_WEB_GET]);
    const char *colon = ends_with(host, "]") ? NULL : strrchr(host, ':');

    if (colon && (list_has(&import->denied_ports, colon) || list_has(&import->denied_ports, ""))) {
        report(import, FATE_KEPT, "nothing, as a denied domain overrides it");
    } else if (every_method && colon && equal(colon, ":22")) {
        draft_item(import, TOOL_NET_CONNECT, false, document_string(host));
        report(import, FATE_KEPT, "net.connect \"%s\"", host);
    } else if (every_method) {
        draft_item(import, TOOL_WEB_GET, false, document_string(host));
        draft_item(import, TOOL_WEB_REQUEST, false, document_string(host));
        report(import, FATE_CHANGED,
               "web.get and web.request \"%s\" without approval, so data can "
               "leave this way as before; HTTP and HTTPS only%s",
               host, colon ? "" : ", on ports 80 and 443");
    } else {
        draft_item(import, TOOL_WEB_GET, waits, document_string(host));
        report(import, FATE_KEPT, "web.get \"%s\"%s", host, waits ? " with approval" : "");
    }
}

void hosts_import(struct import *import, const char *host, bool every_method)
{
    struct fault fault;

    if (import->stance == STANCE_DENY && (equal(host, "*") || starts_with(host, "*:"))) {
        deny_everywhere(import, host + 1);
    } else if (host_is_valid(import, host, &fault)) {
        if (import->stance != STANCE_DENY) {
            allow_host(import, host, every_method);
            return;
        }
        document_append(import->except, "hosts", document_string(host));
        report(import, FATE_KEPT, "except \"%s\", on every entry for the network", host);
    } else {
        report(import, FATE_UNSUPPORTED, "%s%s",
               import->stance == STANCE_ALLOW ? "" : "NOT enforced: ", fault.text);
    }
}

static char *sandbox_path(const struct import *import, const char *text)
{
    const struct grant_site *site = import->site;

    if (equal(text, "~") || starts_with(text, "~/"))
        return paths_from(import, site->home, text + 1);
    return paths_from(import,
                      text[0] == '/'          ? "/"
                      : import->root_is_guess ? site->cwd
                                              : import->root,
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

    if (equal(key, "denyRead") &&
        is_closed_already(import, import->spot->parent->parent->value, path))
        report(import, FATE_KEPT, "nothing there is readable unless another rule names it");
    else
        paths_import(import, path, ends_with(key, "Write"));
}

static void import_host(struct import *import, UNUSED const char *key, const char *text)
{
    hosts_import(import, text, true);
}

static void import_socket(struct import *import, UNUSED const char *key, const char *text)
{
    AUTO_FREE char *item = xformat("unix:%s", text);

    if (text[0] == '@') {
        report(import, FATE_UNSUPPORTED, "an abstract socket cannot be granted");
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
    const char *mode = json_string_value(json_object_get(import->spot->value, "mode"));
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
    const char *mode = json_string_value(json_object_get(import->spot->value, "mode"));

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

static int import_item(const struct spot *spot, void *context)
{
    const struct listing *listing = context;
    const char *field = json_is_object(spot->value) ? listing->rule->field : NULL;
    struct spot holder = field ? spot_key(spot, field) : *spot;
    const char *text = spot_string(&holder);

    if (!text)
        return -1;
    listing->import->spot = spot;
    listing->rule->import(listing->import, listing->rule->key, text);
    return 0;
}

static void import_switch(struct import *import, const struct spot *spot)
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

    import->spot = spot;
    for (size_t i = 0; i < COUNT(switches); i++)
        if (equal(spot->key, switches[i].key)) {
            bool same =
                json_is_boolean(spot->value) && json_is_true(spot->value) == switches[i].always;
            report(import, same ? FATE_KEPT : FATE_UNSUPPORTED, "%s", switches[i].reason);
            return;
        }
    report(import, FATE_UNSUPPORTED, "a grant has no counterpart");
}

static int import_section(struct import *import, const struct spot *section, const char *name)
{
    const char *key;
    json_t *value;

    if (section->value && !json_is_object(section->value))
        return spot_fail(section, "this must be an object, in { }");
    json_object_foreach (section->value, key, value) {
        struct spot spot = spot_key(section, key);
        struct listing listing = {import, NULL};
        bool is_section = false;
        for (size_t i = 0; i < COUNT(list_rules); i++) {
            is_section |= !*name && *key && equal(key, list_rules[i].section);
            if (equal(name, list_rules[i].section) && equal(key, list_rules[i].key))
                listing.rule = &list_rules[i];
        }
        if (is_section && import_section(import, &spot, key) < 0)
            return -1;
        if (listing.rule && listing.rule->stance == import->stance &&
            spot_each(section, key, import_item, &listing) < 0)
            return -1;
        if (!is_section && !listing.rule && import->stance == STANCE_ALLOW &&
            !equal(key, "$schema"))
            import_switch(import, &spot);
    }
    return 0;
}

int sandbox_import(struct import *import, const struct spot *sandbox)
{
    return import_section(import, sandbox, "");
}
