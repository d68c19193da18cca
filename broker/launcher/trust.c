/* The certificates that a capsule trusts, in the formats that programs read. They are never parsed
 * here, and no key comes this way. */
#include "broker/launcher/launcher.h"

#include <fcntl.h>

#include "broker/launcher/truststore.h"
#include "proto/io.h"
#include "proto/json.h"
#include "proto/places.h"

#define JAVA_STORE CAPSULE_FOLDER "/ca.p12"
#define CHROMIUM_POLICY CAPSULE_FOLDER "/ca-policy.json"
#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"

static const char *const bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                      "/etc/pki/tls/certs/ca-bundle.crt"};

struct trusted {
    struct buf pem;
    struct list encoded; /* each certificate in base64, on one line */
};

/* Certificates alone, as a PEM file may hold keys as well. */
static void add_certificates(struct trusted *trusted, const void *pem, size_t length)
{
    AUTO_FREE char *text = xstrndup(pem, length);

    for (const char *begin = text, *end; (begin = strstr(begin, BEGIN)); begin = end) {
        const char *body = begin + strlen(BEGIN);
        if (!(end = strstr(body, "-----")))
            return;
        if (!starts_with(end, END))
            continue;
        buf_format(&trusted->pem, "%.*s" END "\n", (int)(end - begin), begin);
        char *line = xcalloc((size_t)(end - body) + 1, 1);
        for (char *out = line; body < end; body++)
            if (*body > ' ')
                *out++ = *body;
        list_take(&trusted->encoded, line);
    }
}

static bool may_tunnel(const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].tool == TOOL_NET_CONNECT)
            return true;
    return list_has(&grant->ask, "net.connect");
}

static void add_system_roots(struct trusted *trusted)
{
    AUTO_BUF struct buf roots = BUF(4 * MIB);

    for (size_t i = 0; i < COUNT(bundles) && !roots.length; i++)
        if (read_file(AT_FDCWD, bundles[i], &roots) == 0)
            add_certificates(trusted, roots.data, roots.length);
}

int trust_write(struct launcher_state *state, const struct sandbox *sandbox, const char *authority,
                struct fault *fault)
{
    AUTO_BUF struct buf store = BUF(8 * MIB), policy = BUF(8 * MIB);
    struct trusted trusted = {.pem = BUF(8 * MIB)};
    bool tunnels = may_tunnel(sandbox->grant);

    /* Through a tunnel a program meets the server's own certificate. */
    add_certificates(&trusted, authority, strlen(authority));
    if (tunnels)
        add_certificates(&trusted, state->setup->cacert.data, state->setup->cacert.len);
    json_begin_object(&policy, NULL); /* Chromium has the public roots itself */
    json_add_texts(&policy, "CACertificates", trusted.encoded.items, trusted.encoded.count);
    json_end_object(&policy);
    mounts_enter(&state->mounts, state->mounts.host);
    if (tunnels)
        add_system_roots(&trusted);
    truststore_write(&store, &trusted.encoded);
    list_free(&trusted.encoded);

    AUTO_BUF struct buf pem = trusted.pem;
    if (pem.failed || store.failed || policy.failed)
        return fail(fault, "--cacert names too many certificates");
    identity_create_as_capsule(&state->mounts, true);
    bool written =
        write_public_file(sandbox->root, &CAPSULE_CA[1], pem.data, pem.length) == 0 &&
        write_public_file(sandbox->root, &JAVA_STORE[1], store.data, store.length) == 0 &&
        write_public_file(sandbox->root, &CHROMIUM_POLICY[1], policy.data, policy.length) == 0;
    int result = written ? 0 : fail_errno(fault, "cannot write the capsule's certificates");
    identity_create_as_capsule(&state->mounts, false);
    return result;
}
