/* The CA that only capsules trust. It is kept in the state folder, so that a start costs one read.
 * The broker has no cryptography for it: the proxy makes it, and here it is only text. */
#include <fcntl.h>
#include <poll.h>

#include "broker/mediate/net/net.h"
#include "broker/secrets/authority.h"
#include "proto/io.h"
#include "proto/wire.h"

enum {
    MAKE_TIMEOUT_MS = 60 * 1000
};

static const char *const bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                      "/etc/pki/tls/certs/ca-bundle.crt"};

static Portero__FromProxy *have_one_made(struct fault *fault)
{
    AUTO_CLOSE int socket = worker_start(WORKER_PROXY, fault);
    Portero__ToProxy order = PORTERO__TO_PROXY__INIT;
    AUTO_MESSAGE Portero__FromProxy *made = NULL;

    if (socket < 0)
        return NULL;
    order.body_case = PORTERO__TO_PROXY__BODY_MAKE_AUTHORITY;
    if (wire_send(socket, &order.base, NULL, 0) == 0 &&
        poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, MAKE_TIMEOUT_MS) != 0)
        made = wire_receive(socket, &portero__from_proxy__descriptor, 32 * KIB, NULL);
    if (made && made->body_case == PORTERO__FROM_PROXY__BODY_AUTHORITY)
        return take_pointer(&made);
    fault_set(fault, 0, "the proxy could not start in its sandbox; `portero doctor` says why");
    return NULL;
}

int authority_load(const struct run *run, struct buf *pem, struct fault *fault)
{
    for (size_t i = 0; i < COUNT(bundles); i++)
        confine_allow(bundles[i], false); /* for a jail */
    if (authority_read(run->state_folder, run->state_path, pem, fault) == 0)
        return 0;
    AUTO_MESSAGE Portero__FromProxy *made = fault->code == ENOENT ? have_one_made(fault) : NULL;
    if (!made || authority_write(run->state_folder, run->state_path, made->authority, fault) < 0)
        return -1;
    return authority_read(run->state_folder, run->state_path, pem, fault);
}

/* Certificates alone, as a PEM file may hold keys as well. */
static void add_certificates(struct buf *out, const void *pem, size_t length)
{
    AUTO_FREE char *text = xstrndup(pem, length);

    for (const char *begin = text, *end; (begin = strstr(begin, CERTIFICATE_BEGIN)); begin = end) {
        end = strstr(begin + strlen(CERTIFICATE_BEGIN), "-----");
        if (!end)
            return;
        if (starts_with(end, CERTIFICATE_END))
            buf_format(out, "%.*s%s\n", (int)(end - begin), begin, CERTIFICATE_END);
    }
}

static bool may_tunnel(const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++)
        if (grant->entries[i].tool == TOOL_NET_CONNECT)
            return true;
    return list_has(&grant->ask, "net.connect");
}

int authority_add_trust(struct capsule *capsule, const struct buf *pem, struct fault *fault)
{
    const struct run *run = capsule->run;
    struct buf *trusted = &capsule->certificates;
    AUTO_BUF struct buf roots = BUF(4 * MIB);

    add_certificates(trusted, pem->data, pem->length);
    /* Through a tunnel a program meets the server's own certificate. */
    if (may_tunnel(capsule->grant)) {
        add_certificates(trusted, run->launch->cacert.data, run->launch->cacert.len);
        for (size_t i = 0; i < COUNT(bundles) && !roots.length; i++)
            if (read_file(AT_FDCWD, bundles[i], &roots) == 0)
                buf_add(trusted, roots.data, roots.length);
    }
    return trusted->failed ? fail(fault, "--cacert names too many certificates") : 0;
}
