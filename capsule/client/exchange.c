/* One request to the broker and its replies. Each call has a connection of its own, so threads and
 * forked children need no care, and closing it withdraws the call. */
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "capsule/client/client.h"
#include "proto/places.h"

enum {
    PROTOCOL_VERSION = 1,
    MAX_REPLY = 64 * 1024 * 1024,
};

int client_refuse(portero_call *call, Outcome outcome, const char *rule, const char *message)
{
    call->outcome = outcome;
    snprintf(call->rule, sizeof(call->rule), "%s", rule);
    /* The broker's explanation names both, but a refusal must do so whoever wrote it. */
    if (strstr(message, outcome_name(outcome)) && strstr(message, rule))
        fault_set(&call->fault, 0, "%s", message);
    else
        fault_set(&call->fault, 0, "%s (%s): %s", outcome_name(outcome), rule, message);
    call->fault.code = EACCES;
    return PORTERO_REFUSED;
}

static void client_note_pending(portero_call *call, const char *rule)
{
    bool known = call->outcome == OUTCOME_PENDING;

    call->outcome = OUTCOME_PENDING;
    snprintf(call->rule, sizeof(call->rule), "%s", rule);
    if (!known && call->notify)
        call->notify(call, call->context);
}

static int connect_to_broker(portero_call *call)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = CAPSULE_SOCKET};
    int result;

    close_fd(&call->broker);
    if ((call->broker = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0)
        return client_fail(call, errno, "cannot make a socket");
    do
        result = connect(call->broker, (struct sockaddr *)&address, sizeof(address));
    while (result < 0 && errno == EINTR);

    if (result < 0 && errno == ENOENT) {
        fault_set(&call->fault, 0, "this only works inside a capsule: portero run -- COMMAND");
        call->fault.code = ENOTCONN;
        return PORTERO_FAILED;
    }
    return result < 0 ? client_fail(call, errno, "cannot reach the broker") : 0;
}

static int take_reply(portero_call *call, const Portero__Reply *reply)
{
    if (reply->seq)
        call->seq = reply->seq;
    if (reply->error) {
        fault_set(&call->fault, 0, "%s", *reply->message ? reply->message : strerror(reply->error));
        call->fault.code = reply->error;
        call->outcome = reply->outcome;
        return PORTERO_FAILED;
    }
    /* A way to the proxy is handed out at once; the question comes with the request on it. */
    if (reply->outcome == OUTCOME_PENDING && (reply->more || reply->handle)) {
        client_note_pending(call, reply->rule);
        return 0;
    }
    if (reply->outcome != OUTCOME_NONE && !outcome_permits(reply->outcome))
        return client_refuse(call, reply->outcome, reply->rule, reply->message);

    if (reply->progress.len && call->on_progress)
        call->on_progress(reply->progress);
    if (reply->stopped && call->on_stopped)
        call->on_stopped();
    call->outcome = reply->outcome;
    call->status = reply->status;
    snprintf(call->rule, sizeof(call->rule), "%s", reply->rule);
    fault_set(&call->fault, 0, "%s", reply->message);
    return reply->handle ? 0 : client_emit(call, &call->output, reply->data.data, reply->data.len);
}

static bool has_descriptors(const portero_call *call)
{
    size_t count = call->fds.count;

    if (call->handle == PORTERO__REPLY__HANDLE__STREAMS) /* a terminal stands for several */
        return count == 3 || (count && call->streams.len);
    return count == (call->handle == PORTERO__REPLY__HANDLE__OUTPUT ? 2U : call->handle ? 1U : 0U);
}

int client_await(portero_call *call)
{
    wire_fds_close(&call->fds);
    call->handle = PORTERO__REPLY__HANDLE__NONE;

    while (call->broker >= 0 && !call->handle) {
        /* A reader that blocks is also woken, for nothing, when the broker takes its request. */
        poll(&(struct pollfd){.fd = call->broker, .events = POLLIN}, 1, -1);
        AUTO_MESSAGE Portero__Reply *reply =
            wire_receive(call->broker, &portero__reply__descriptor, MAX_REPLY, &call->fds);
        if (!reply)
            return client_fail(call, errno ? errno : ECONNRESET, "the broker did not answer");
        if (!reply->more)
            close_fd(&call->broker);

        int result = take_reply(call, reply);
        if (result < 0)
            return result;
        call->handle = reply->handle;
        if (!has_descriptors(call))
            return client_fail(call, EPROTO, "the broker sent the wrong number of descriptors");
        if (reply->handle)
            snprintf(call->said, sizeof(call->said), "%.*s", (int)reply->data.len,
                     reply->data.len ? (const char *)reply->data.data : "");
    }
    return 0;
}

/* The grant's `env` picks from these, and nothing else of them reaches the sub-agent. */
static bool add_environment(Portero__Call *asked, char *const *environment)
{
    while (environment && environment[asked->n_environment])
        asked->n_environment++;
    asked->environment = calloc(asked->n_environment + 1, sizeof(*asked->environment));
    for (size_t i = 0; asked->environment && i < asked->n_environment; i++)
        asked->environment[i] = wire_bytes(environment[i]);
    return asked->environment;
}

int client_ask(portero_call *call, const char *tool, ProtobufCBinaryData *args, size_t count,
               ProtobufCBinaryData body)
{
    Portero__Request request = PORTERO__REQUEST__INIT;
    Portero__Call asked = PORTERO__CALL__INIT;
    Portero__ListTools list = PORTERO__LIST_TOOLS__INIT;
    char cwd[PATH_MAX];

    if (tool && equal(tool, "agent.run") &&
        !add_environment(&asked, call->environment ? call->environment : environ))
        return client_fail(call, ENOMEM, "cannot pass the environment on");
    AUTO_FREE UNUSED ProtobufCBinaryData *variables = asked.environment;

    request.version = PROTOCOL_VERSION;
    request.id = 1;
    if (tool) {
        asked.tool = wire_bytes(tool);
        asked.args = args;
        asked.n_args = count;
        asked.body = body;
        asked.append = call->append;
        asked.streams = call->streams;
        asked.progress = call->on_progress != NULL;
        asked.cwd = wire_bytes(getcwd(cwd, sizeof(cwd)));
        request.body_case = PORTERO__REQUEST__BODY_CALL;
        request.call = &asked;
        /* The run's own folder would silently stand in for one that is gone. */
        if (!asked.cwd.len && starts_with(tool, "fs.") && count && !strchr("/~", *args[0].data))
            return client_fail(call, errno, "cannot tell the working directory");
    } else {
        list.with_servers = call->with_servers;
        request.body_case = PORTERO__REQUEST__BODY_LIST_TOOLS;
        request.list_tools = &list;
    }
    if (portero__request__get_packed_size(&request) > CLIENT_MAX_REQUEST)
        return client_fail(call, E2BIG, "a call and its input may be 2 MiB at most");
    if (connect_to_broker(call) < 0)
        return PORTERO_FAILED;
    if (wire_send(call->broker, &request.base, NULL, 0) < 0)
        return client_fail(call, errno, "cannot send to the broker");
    return client_await(call);
}
