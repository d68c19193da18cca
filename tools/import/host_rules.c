/* WebFetch(domain:host), and the sandbox's lists of domains. */
#include <ctype.h>
#include <fnmatch.h>

#include "tools/import/import.h"

/* Asks the grant's own reader whether it can be an item of an allowlist. */
static bool host_is_valid(const struct import *import, const char *host, struct fault *fault)
{
    AUTO_DOCUMENT json_t *document = document_made(json_object());
    json_t *entry = document_made(json_object());

    document_set(entry, "name", document_string("web.get"));
    document_append(entry, "allowlist", document_string(host));
    document_append(document, "tools", entry);
    AUTO_FREE char *text = document_dump(document, false);
    AUTO_GRANT struct grant *grant = grant_parse(text, strlen(text), "", import->site, fault);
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

/* In small letters, without a port, a path or a last dot. */
static char *plain_name(const char *host)
{
    size_t length = strcspn(host, ":/");
    char *name = xstrndup(host, length - (length && host[length - 1] == '.'));

    for (char *at = name; *at; at++)
        *at = (char)tolower((uint8_t)*at);
    return name;
}

/* The restriction, of those that a grant cannot express, that may match a name under `host`. */
static const char *overlapping_glob(const struct import *import, const char *host)
{
    AUTO_FREE char *name = plain_name(host);

    for (size_t i = 0; i < import->host_globs.count; i++) {
        const char *glob = import->host_globs.items[i], *end = strrchr(glob, '*') + 1;
        if (name[0] == '*' ? ends_with(end, name + 1) || ends_with(name + 1, end)
                           : fnmatch(glob, name, 0) == 0)
            return glob;
    }
    return NULL;
}

static void allow_host(struct import *import, const char *host, bool every_method)
{
    bool waits = import->stance == STANCE_ASK || (!every_method && import->ask_all[TOOL_WEB_GET]);
    const char *colon = ends_with(host, "]") ? NULL : strrchr(host, ':');
    const char *glob = overlapping_glob(import, host);

    if (glob) {
        report(import, FATE_UNSUPPORTED, "it may take in hosts that the rule on %.200s restricts",
               glob);
    } else if (colon &&
               (list_has(&import->denied_ports, colon) || list_has(&import->denied_ports, ""))) {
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

static void restrict_invalid(struct import *import, const char *host, const char *problem)
{
    AUTO_FREE char *name = plain_name(host);

    if (!strchr(name, '*')) {
        report(import, FATE_UNSUPPORTED, "NOT enforced: %s", problem);
        return;
    }
    list_add(&import->host_globs, name);
    report(import, FATE_CHANGED,
           "a grant has no such wildcard, so each rule that may allow such a host is left out");
}

void host_rule_import(struct import *import, const char *host, bool every_method)
{
    static const char name_only[] = "Claude Code matches WebFetch by the host's name alone, so "
                                    "nothing with a port, a path or a space";
    bool allows = import->stance == STANCE_ALLOW;
    bool has_more = !every_method && strpbrk(strchr(host, ']') ? strchr(host, ']') : host, ":/ ");
    struct fault fault;

    if (has_more && !allows)
        report_difference(import, name_only);
    if (has_more && allows) {
        report(import, FATE_UNSUPPORTED, "%s", name_only);
    } else if (allows && import->merged.managed_domains_only &&
               import->file->source != SOURCE_MANAGED) {
        report(import, FATE_UNSUPPORTED, "managed settings set allowManagedDomainsOnly");
    } else if (import->stance == STANCE_DENY && (equal(host, "*") || starts_with(host, "*:"))) {
        deny_everywhere(import, host + 1);
    } else if (!host_is_valid(import, host, &fault)) {
        if (allows)
            report(import, FATE_UNSUPPORTED, "%s", fault.text);
        else
            restrict_invalid(import, host, fault.text);
    } else if (import->stance == STANCE_DENY) {
        document_append(import->except, "hosts", document_string(host));
        report(import, FATE_KEPT, "except \"%s\", on every entry for the network", host);
    } else {
        allow_host(import, host, every_method);
    }
}
