#include "broker/workers/proxy/outbound.h"

#include <ctype.h>
#include <sodium.h>
#include <strings.h>

#include "broker/workers/proxy/estimate.h"
#include "broker/workers/proxy/header.h"
#include "broker/workers/proxy/origin.h"
#include "proto/json.h"

enum {
    MAX_LEAKS = 16,
    MAX_LOGIN = 8192, /* bytes of a request for a token */
};

static const char *const credential_headers[] = {
    "authorization", "proxy-authorization", "cookie",        "x-api-key",    "api-key",
    "apikey",        "x-goog-api-key",      "private-token", "x-auth-token", "x-access-token",
};

/* These choose whose account a request is made in. */
static const char *const account_headers[] = {
    "openai-project",
    "openai-organization",
    "anthropic-workspace-id",
    "anthropic-organization-id",
    "anthropic-user-profile-id",
    "x-goog-user-project",
};

static int folded(char letter)
{
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

/* Some servers take '_' in a header's name for '-'. */
static bool is_same_header(const char *a, const char *b)
{
    for (; *a && folded(*a) == folded(*b); a++)
        b++;
    return !*a && !*b;
}

static bool carries_credentials(const char *name)
{
    for (size_t i = 0; i < COUNT(credential_headers); i++)
        if (is_same_header(name, credential_headers[i]))
            return true;
    return false;
}

static bool is_always_stripped(const char *name)
{
    for (size_t i = 0; i < COUNT(account_headers); i++)
        if (is_same_header(name, account_headers[i]))
            return true;
    return carries_credentials(name) || is_same_header(name, "accept-encoding");
}

static bool is_home(const char *home, const char *host)
{
    for (const char *domain = host; home && domain; domain = strchr(domain, '.')) {
        domain += *domain == '.';
        AUTO_FREE char *word = xformat(" %s ", domain);
        if (strstr(home, word))
            return true;
    }
    return false;
}

static Portero__Findings__Leak *add_leak(Portero__Findings *findings, const char *what,
                                         const char *header)
{
    Portero__Findings__Leak *leak = xcalloc(1, sizeof(*leak));

    portero__findings__leak__init(leak);
    leak->what = xstrdup(what);
    /* Past the limit a leak loses its place, so that it cannot be excused as a stripped header. */
    leak->header = xstrndup(findings->n_leaks < MAX_LEAKS ? header : "", 64);
    for (char *at = leak->header; *at; at++)
        *at = isgraph((unsigned char)*at) ? (char)tolower((unsigned char)*at) : '?';
    leak->stripped = is_always_stripped(leak->header);
    return *APPEND(findings->leaks, findings->n_leaks) = leak;
}

Portero__Findings *findings_new(struct leak_rules *rules, const char *method, const char *path)
{
    Portero__Findings *findings = xcalloc(1, sizeof(*findings));

    leak_rules_refresh(rules);
    portero__findings__init(findings);
    findings->estimate = estimate_new(method, path);
    return findings;
}

/* Logging in to the provider that issued a key is no leak. */
static bool find_in_header(const struct leak_rules *rules, const char *host, const char *name,
                           const void *value, size_t length, struct leak *leak)
{
    for (size_t at = 0; leak_find(rules, value, length, at, leak); at = leak->offset + leak->length)
        if (!carries_credentials(name) || !is_home(leak->home, host))
            return true;
    return false;
}

bool outbound_only_logs_in(const struct leak_rules *rules, const struct url *url, const void *body,
                           size_t length)
{
    static const char *const endpoints[][2] = {{"platform.claude.com", "/v1/oauth/token"},
                                               {"oauth2.googleapis.com", "/token"}};
    bool is_login = false;
    struct leak leak;

    for (size_t i = 0; i < COUNT(endpoints); i++)
        is_login |= equal(url->host, endpoints[i][0]) && equal(url->path, endpoints[i][1]);
    if (!is_login || !url->tls || length > MAX_LOGIN)
        return false;
    for (size_t at = 0; leak_find(rules, body, length, at, &leak); at = leak.offset + 1)
        if (leak.stored || !is_home(leak.home, url->host))
            return false;
    return true;
}

static void estimate_header(Portero__Estimate *estimate, const char *name)
{
    AUTO_FREE char *lower = xstrdup(name);

    for (char *at = lower; *at; at++)
        *at = (char)folded(*at);
    if (!is_always_stripped(name))
        estimate_add_header(estimate, lower);
}

void findings_add_header(Portero__Findings *findings, const struct leak_rules *rules,
                         const char *host, const char *name, const char *value)
{
    size_t length = strlen(value), login_length = 0;
    uint8_t login[1024];
    struct leak leak;

    if (findings->estimate)
        estimate_header(findings->estimate, name);
    if (findings->n_leaks > MAX_LEAKS)
        return;
    if (strncasecmp(value, "Basic ", 6) == 0 &&
        sodium_base642bin(login, sizeof(login), value + 6, length - 6, " ", &login_length, NULL,
                          sodium_base64_VARIANT_ORIGINAL) < 0)
        login_length = 0;
    if (leak_find(rules, name, strlen(name), 0, &leak))
        add_leak(findings, leak.what, "?");
    else if (find_in_header(rules, host, name, value, length, &leak) ||
             find_in_header(rules, host, name, login, login_length, &leak))
        add_leak(findings, leak.what, name);
}

bool findings_want_body(const Portero__Findings *findings)
{
    return findings->estimate && !findings->estimate->free;
}

void findings_add_body(Portero__Findings *findings, const struct leak_rules *rules,
                       const void *body, size_t length, bool whole)
{
    struct leak leak;
    bool is_conversation = whole && length && findings->estimate;

    if (leak_find(rules, body, length, 0, &leak)) {
        Portero__Findings__Leak *found = add_leak(findings, leak.what, "");
        if (is_conversation)
            found->origin = origin_find(rules, body, length);
    }
}

void findings_delete(Portero__Findings *findings)
{
    if (!findings)
        return;
    for (size_t i = 0; i < findings->n_leaks; i++) {
        free(findings->leaks[i]->what);
        free(findings->leaks[i]->header);
        if (findings->leaks[i]->origin != protobuf_c_empty_string)
            free(findings->leaks[i]->origin);
        free(findings->leaks[i]);
    }
    free(findings->leaks);
    estimate_free(findings->estimate);
    free(findings);
}

bool outbound_strips(const Portero__Credential *credential, const char *name)
{
    return is_always_stripped(name) || is_same_header(name, credential->header);
}

void outbound_add_headers(const Portero__Credential *credential, struct buf *head)
{
    if (credential->value.len) {
        AUTO_LOCKED struct locked value = header_value(credential);
        buf_format(head, "%s: ", *credential->header ? credential->header : "Authorization");
        buf_add(head, value.data, value.length);
        buf_add_text(head, "\r\n");
    }
    buf_add_text(head, "Accept-Encoding: identity\r\n");
}

void outbound_rewrite(const Portero__Credential *credential, struct buf *body)
{
    if (credential->ask_usage)
        estimate_ask_usage(body);
}

void outbound_refusal(struct buf *body, const char *outcome, const char *message)
{
    json_begin_object(body, NULL);
    json_add_text(body, "type", "error");
    json_begin_object(body, "error");
    json_add_text(body, "type", "permission_error");
    json_add_text(body, "code", outcome);
    json_add_text(body, "message", message);
    json_end_object(body);
    json_end_object(body);
    buf_add_byte(body, '\n');
}
