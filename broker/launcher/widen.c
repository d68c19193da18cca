/* Adding a path or a listener to the agent's live capsule. The broker's word is enough only under
 * `ask`. For `portero allow` the launcher wants evidence that a broker cannot make. Neither
 * passes the site policy. */
#include "broker/launcher/launcher.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "broker/launcher/grant/bounds.h"
#include "broker/shared/allow_ticket.h"

static bool has_ticket(const struct grant *grant, const Portero__OperatorRequest__Allow *allow)
{
    AUTO_FREE char *path = allow_ticket_path(grant->site.state, allow->ticket);
    AUTO_FREE char *expected = allow_ticket_text(allow->tool, allow->arg);
    char text[PATH_MAX] = "";

    return readlink(path, text, sizeof(text) - 1) > 0 && equal(text, expected);
}

static struct run_state proposed; /* the entries that each order would add, in turn */

static int propose(const struct launcher_state *state, const struct request *added,
                   struct fault *fault)
{
    size_t first = proposed.addition_count;

    run_state_add(&proposed, added);
    for (size_t i = first; i < proposed.addition_count; i++)
        if (site_check_addition(&state->site, proposed.additions[i], fault) < 0)
            return -1;
    return 0;
}

/* Whether the run's grant with the last proposed entry would still only narrow its profile. */
static bool is_in_profile(const struct grant *grant)
{
    AUTO_FREE struct grant_entry *entries = xcalloc(grant->entry_count + 1, sizeof(*entries));
    struct grant wider = *grant;

    memcpy(entries, grant->entries, grant->entry_count * sizeof(*entries));
    entries[wider.entry_count++] = *proposed.additions[proposed.addition_count - 1];
    wider.entries = entries;
    return grant->within && grant_is_within(&wider, grant->within);
}

static int check_allow(const struct launcher_state *state,
                       const Portero__OperatorRequest__Allow *allow, const struct request *added,
                       struct fault *fault)
{
    const struct grant *grant = state->survey.grant;
    __attribute__((cleanup(request_free))) struct request request;

    request_parse(&request, allow->tool, &allow->arg, 1, "/", "/");
    if (request.invalid || request.id != added->id || !equal(request.target, added->target) ||
        (request.path && !tool_is_fs(request.id)))
        return fail(fault, "only a path or a host can be added");
    if (!state->setup->system)
        return has_ticket(grant, allow) ? 0 : fail(fault, "`portero allow` did not ask for this");
    if (allow->as_approver ? list_has(&grant->ask, allow->tool) : is_in_profile(grant))
        return 0;
    return fail(fault, "that goes beyond the system profile; only an administrator can add it");
}

static int add_path(struct launcher_state *state, const struct request *added, struct fault *fault)
{
    struct plan *plan = &state->layouts[0]->plan;
    bool readable = added->id == TOOL_FS_READ || added->reads_too;
    bool writable = added->id == TOOL_FS_WRITE;

    if ((state->revoked && readable) || (state->write_revoked && writable))
        return fail(fault, "it was revoked meanwhile");
    if (plan_widen(plan, added->path, readable, writable, fault) < 0 ||
        templates_build(&state->mounts, plan, fault) < 0 ||
        layout_pin(state, state->layouts[0], fault) < 0)
        return -1;
    return populate_point(state, &state->agent, added->path, fault);
}

struct socket_order {
    int network, family, made;
};

static int make_socket(void *argument)
{
    struct socket_order *order = argument;

    if (setns(order->network, CLONE_NEWNET) == 0)
        order->made = socket(order->family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return 0;
}

/* A child makes the socket, as the launcher could not return to the host's network. */
static int add_listener(const struct sandbox *sandbox, const Portero__Listener *listener,
                        struct fault *fault)
{
    static _Alignas(16) char stack[32 * 1024];
    AUTO_CLOSE int network = openat(sandbox->root, "proc/1/ns/net", O_RDONLY | O_CLOEXEC);
    struct socket_order order = {network, strchr(listener->address, ':') ? AF_INET6 : AF_INET, -1};
    pid_t child = network < 0 ? -1
                              : clone(make_socket, stack + sizeof(stack),
                                      CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, &order);

    if (child > 0)
        waitpid(child, NULL, 0);
    AUTO_CLOSE int socket = order.made;
    if (socket < 0 || sandbox_bind_listener(listener, socket) < 0)
        return fail_errno(fault, "cannot listen on %s port %u in the capsule", listener->address,
                          listener->port);
    return take_fd(&socket);
}

static int read_order(const Portero__Widen *order, struct request *added, struct fault *fault)
{
    char *args[] = {order->method, order->target};
    bool has_method = tool_from_name(order->tool) == TOOL_WEB_REQUEST;
    struct stat status;

    request_parse(added, order->tool, args + !has_method, 1 + has_method, "/", "/");
    added->reads_too = order->reads_too;
    added->is_folder = added->path && stat(added->path, &status) == 0 && S_ISDIR(status.st_mode);
    return added->invalid || !(added->path || added->url.host)
               ? fail(fault, "only a path or a host can be added")
               : 0;
}

int widen(struct launcher_state *state, const Portero__Widen *order, int *listener,
          struct fault *fault)
{
    __attribute__((cleanup(request_free))) struct request added = {0};

    if (!order->allow && !state->survey.grant->ask.count)
        die("the broker asked to widen a grant that has no \"ask\"");
    mounts_enter(&state->mounts, state->mounts.host);
    if (read_order(order, &added, fault) < 0 || propose(state, &added, fault) < 0 ||
        (order->allow && check_allow(state, order->allow, &added, fault) < 0))
        return -1;
    if (order->allow && order->allow->only_check)
        return tool_is_fs(added.id) ? plan_check_widen(&state->layouts[0]->plan, added.path,
                                                       added.id == TOOL_FS_WRITE, fault)
                                    : 0;
    /* An approved call or proxy request goes on even if its port is taken in the capsule. */
    if (order->listener && (*listener = add_listener(&state->agent, order->listener, fault)) < 0)
        return order->allow ? -1 : 0;
    return tool_is_fs(added.id) ? add_path(state, &added, fault) : 0;
}
