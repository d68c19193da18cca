/* A run that the daemon started. Its caller is not trusted, so the launch is only their claim. */
#include <limits.h>
#include <poll.h>

#include "broker/core/private.h"
#include "proto/io.h"
#include "proto/path.h"

enum {
    LAUNCH_PATIENCE_MS = 10 * 1000,
    MAX_APPROVAL_TIMEOUT = 24 * 3600,
};

Portero__FromCaller *system_begin(const Portero__Terms *terms, int caller, size_t max_size)
{
    struct wire_reader reader = {.type = &portero__from_caller__descriptor, .max_size = max_size};
    int64_t deadline = clock_steady_ms() + LAUNCH_PATIENCE_MS;
    Portero__FromCaller *first = NULL;

    core.run.system = core.state.administered = true;
    core.run.caller = terms->uid;
    core.run.requester = *terms->name ? terms->name : xformat("%u", terms->uid);
    rights_serve(terms->uid, terms->gid);
    if (set_nonblocking(caller) < 0)
        die("cannot watch a socket: %s", strerror(errno));
    while (wire_read(&reader, caller, &first, NULL) == WIRE_AGAIN) {
        int64_t left = deadline - clock_steady_ms();
        if (left <= 0 || poll(&(struct pollfd){.fd = caller, .events = POLLIN}, 1, (int)left) == 0)
            break;
    }
    wire_reader_free(&reader);
    return first;
}

static bool is_path(char *path)
{
    return *path == '/' && strlen(path) < PATH_MAX && path_clean(path);
}

/* The home picks what "~/" means in a profile, so it comes from the daemon. For the grant, the
 * state folder is the caller's own: it is hidden as in any run, and keeps their homes. The broker
 * never opens it. The service's is closed to the caller's uid by its mode. */
int system_admit(const Portero__Terms *terms, Portero__Launch *launch, struct fault *fault)
{
    core.run.state_path = terms->state;
    if (launch->n_read || launch->n_write || launch->n_web)
        return fail(fault, "a system profile can only be narrowed, with --grant; --read, --write "
                           "and --web would add to it");
    if (launch->n_connect_to || launch->cacert.len)
        return fail(fault, "--connect-to and --cacert would steer the system broker's secrets, so "
                           "they do not go with --system");
    if (launch->approval_timeout > MAX_APPROVAL_TIMEOUT)
        return fail(fault, "with --system, --approval-timeout is at most %d", MAX_APPROVAL_TIMEOUT);
    if (!is_path(launch->cwd) || !is_path(launch->own_state))
        return fail(fault, "the working directory and your state folder must be absolute paths");
    launch->cacert = terms->cacert;
    launch->home = path_clean(xstrdup(terms->home));
    return 0;
}

void system_record_refusal(const Portero__Terms *terms, const char *why)
{
    const Portero__Launch *launch = core.run.launch;
    Portero__RefusedRun refused = {
        PROTOBUF_C_MESSAGE_INIT(&portero__refused_run__descriptor), (Portero__Terms *)terms,
        launch->profile, launch->n_read ? *launch->read : launch->grant_path, (char *)why};
    AUTO_CLOSE int query = role_start("query", &refused.base, -1, &(pid_t){0}, &(struct fault){0});

    if (query >= 0)
        poll(&(struct pollfd){.fd = query, .events = POLLIN}, 1, LAUNCH_PATIENCE_MS);
}
