/* The CA that only capsules trust. It is kept in the state folder, so that a start costs one read.
 * The broker has no cryptography for it: the proxy makes it, and here it is only text. */
#include <poll.h>

#include "broker/mediate/net/net.h"
#include "broker/secrets/authority.h"

enum {
    MAKE_TIMEOUT_MS = 60 * 1000
};

static Portero__FromProxy *have_one_made(struct fault *fault)
{
    AUTO_CLOSE int socket = worker_start(WORKER_PROXY, fault);
    AUTO_MESSAGE Portero__FromProxy *made = NULL;

    if (socket < 0)
        return NULL;
    if (wire_send(socket, &TO_PROXY(make_authority, MAKE_AUTHORITY, true)->base, NULL, 0) == 0 &&
        poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, MAKE_TIMEOUT_MS) != 0)
        made = wire_receive(socket, &portero__from_proxy__descriptor, 32 * KIB, NULL);
    if (made && made->body_case == PORTERO__FROM_PROXY__BODY_AUTHORITY)
        return take_pointer(&made);
    fault_set(fault, 0, "the proxy could not start in its sandbox; `portero doctor` says why");
    return NULL;
}

int authority_load(const struct run *run, struct buf *pem, struct fault *fault)
{
    if (authority_read(run->state_folder, run->state_path, pem, fault) == 0)
        return 0;
    AUTO_MESSAGE Portero__FromProxy *made = fault->code == ENOENT ? have_one_made(fault) : NULL;
    if (!made || authority_write(run->state_folder, run->state_path, made->authority, fault) < 0)
        return -1;
    return authority_read(run->state_folder, run->state_path, pem, fault);
}
