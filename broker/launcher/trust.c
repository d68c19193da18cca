/* The certificates that a capsule trusts. They are only text here: no key comes this way. */
#include "broker/launcher/launcher.h"

#include <fcntl.h>

#include "proto/io.h"

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"

static const char *const bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                      "/etc/pki/tls/certs/ca-bundle.crt"};

/* Certificates alone, as a PEM file may hold keys as well. */
static void add_certificates(struct buf *out, const void *pem, size_t length)
{
    AUTO_FREE char *text = xstrndup(pem, length);

    for (const char *begin = text, *end; (begin = strstr(begin, BEGIN)); begin = end) {
        end = strstr(begin + strlen(BEGIN), "-----");
        if (!end)
            return;
        if (starts_with(end, END))
            buf_format(out, "%.*s" END "\n", (int)(end - begin), begin);
    }
}

static bool may_tunnel(const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].tool == TOOL_NET_CONNECT)
            return true;
    return list_has(&grant->ask, "net.connect");
}

int trust_collect(struct buf *trusted, const struct launcher_state *state,
                  const struct grant *grant, const char *authority, struct fault *fault)
{
    AUTO_BUF struct buf roots = BUF(4 * MIB);

    add_certificates(trusted, authority, strlen(authority));
    /* Through a tunnel a program meets the server's own certificate. */
    if (may_tunnel(grant)) {
        add_certificates(trusted, state->setup->cacert.data, state->setup->cacert.len);
        for (size_t i = 0; i < COUNT(bundles) && !roots.length; i++)
            if (read_file(AT_FDCWD, bundles[i], &roots) == 0)
                buf_add(trusted, roots.data, roots.length);
    }
    return trusted->failed ? fail(fault, "--cacert names too many certificates") : 0;
}
