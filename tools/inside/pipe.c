/* `portero call --pipe`: one call for the Node package, since Node cannot receive a descriptor. It
 * confers nothing. docs/protocol.md has the exchange, which only grows: a package from npm may be
 * older or newer than this program. */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

#include "proto/json_values.h"
#include "tools/inside/inside.h"

enum {
    CONTROL_FD = 3
};

static void report(struct buf *line)
{
    json_end_object(line);
    buf_add_byte(line, '\n');
    if (line->failed || client_send_all(CONTROL_FD, line->data, line->length) < 0)
        _exit(EXIT_PORTERO);
}

static void report_handle(const portero_call *call, int fd)
{
    AUTO_BUF struct buf line = BUF(MIB);

    json_begin_object(&line, NULL);
    json_add_int(&line, "handle", call->handle);
    json_add_int(&line, "fd", fd);
    json_add_text(&line, "url", call->said);
    report(&line);
}

static void report_end(const portero_call *call, int result)
{
    AUTO_BUF struct buf line = BUF(MIB);

    json_begin_object(&line, NULL);
    json_add_bool(&line, "refused", result == PORTERO_REFUSED);
    json_add_int(&line, "error", result == 0 ? 0 : call->fault.code ? call->fault.code : EIO);
    json_add_text(&line, "outcome", portero_call_outcome(call));
    json_add_text(&line, "rule", call->rule);
    json_add_text(&line, "message", call->fault.text);
    json_add_int(&line, "status", call->status);
    json_add_uint(&line, "seq", call->seq);
    report(&line);
}

static bool caller_has_left(int patience_ms)
{
    return poll(&(struct pollfd){.fd = CONTROL_FD, .events = POLLRDHUP}, 1, patience_ms) > 0;
}

/* The arguments keep their lengths, so that the broker sees a NUL in one, and refuses it. */
static portero_call *call_of(const Portero__Call *asked)
{
    AUTO_FREE char *tool =
        xstrndup(asked->tool.len ? (char *)asked->tool.data : "", asked->tool.len);
    portero_call *call = inside_call_new(tool, NULL);

    free(call->args);
    call->args = xcalloc(asked->n_args + 1, sizeof(*call->args));
    for (; call->arg_count < asked->n_args; call->arg_count++) {
        ProtobufCBinaryData arg = asked->args[call->arg_count];
        uint8_t *copy = xcalloc(arg.len + 1, 1);
        if (arg.len)
            memcpy(copy, arg.data, arg.len);
        call->args[call->arg_count] = (ProtobufCBinaryData){arg.len, copy};
    }
    portero_call_on_pending(call, NULL, NULL);
    portero_call_set_append(call, asked->append);
    portero_call_set_input(call, asked->body.data, asked->body.len);
    portero_call_set_output_fds(call, STDOUT_FILENO, STDERR_FILENO);
    return call;
}

static int use_descriptor(portero_call *call, bool hold)
{
    int fd = portero_call_open(call);

    if (fd < 0)
        return fd;
    bool is_folder = call->handle == PORTERO__REPLY__HANDLE__DIRECTORY;
    if (is_folder && !hold)
        return client_fail(call, EISDIR, "%s", (char *)call->args[0].data);
    call->fds = (struct wire_fds){{fd}, 1};
    report_handle(call, fd);
    if (hold && (is_folder || call->handle == PORTERO__REPLY__HANDLE__FILE)) {
        caller_has_left(-1);
        return 0;
    }
    portero_call_set_input_fd(call, STDIN_FILENO);
    if (equal(call->tool, "fs.write"))
        return client_write_file(call);
    return equal(call->tool, "fs.read") ? client_read_file(call) : client_relay_stream(call);
}

int inside_pipe(bool hold)
{
    /* A request must not go on waiting for a person once the program that made it has ended. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || caller_has_left(0))
        die("--pipe is for the Node package, which gives it a socket as descriptor 3");
    AUTO_MESSAGE Portero__Call *asked =
        wire_receive(CONTROL_FD, &portero__call__descriptor, CLIENT_MAX_REQUEST, NULL);
    if (!asked)
        die("no call came on descriptor 3");

    AUTO_CALL portero_call *call = call_of(asked);
    bool streams = equal(call->tool, "fs.read") || client_input_comes_later(call->tool);
    int result = streams || hold ? use_descriptor(call, hold) : portero_call_perform(call);
    report_end(call, result);
    return 0;
}
