/* The call object of portero.h: what is asked, which way it is carried out, and what came of it. */
#include "capsule/client/client.h"

enum {
    DEFAULT_OUTPUT_LIMIT = 256 * 1024 * 1024,
    MAX_HEADER_BYTES = 32 * 1024,
};

const char *portero_version(void)
{
    return PORTERO_VERSION;
}

static bool copy_args(portero_call *call, const char *const *args)
{
    size_t count = 0;
    while (args && args[count])
        count++;
    if (!(call->args = calloc(count + 1, sizeof(*call->args))))
        return false;
    for (; call->arg_count < count; call->arg_count++) {
        char *copy = strdup(args[call->arg_count]);
        if (!copy)
            return false;
        call->args[call->arg_count] = wire_bytes(copy);
    }
    return true;
}

portero_call *portero_call_new(const char *tool, const char *const *args)
{
    portero_call *call = malloc(sizeof(*call));
    if (!call)
        return NULL;
    *call = (portero_call){
        .tool = strdup(tool ? tool : ""),
        .headers = BUF(MAX_HEADER_BYTES),
        .input_fd = -1,
        .output = {-1, BUF(DEFAULT_OUTPUT_LIMIT)},
        .errors = {-1, BUF(DEFAULT_OUTPUT_LIMIT)},
        .with_servers = true,
        .broker = -1,
    };
    if (!call->tool || !copy_args(call, args)) {
        portero_call_free(call);
        return NULL;
    }
    return call;
}

void portero_call_free(portero_call *call)
{
    if (!call)
        return;
    int saved = errno;
    for (size_t i = 0; i < call->arg_count; i++)
        free(call->args[i].data);
    free(call->args);
    free(call->tool);
    buf_free(&call->headers);
    buf_free(&call->gathered);
    buf_free(&call->output.kept);
    buf_free(&call->errors.kept);
    free(call);
    errno = saved;
}

void portero_call_set_input(portero_call *call, const void *bytes, size_t length)
{
    call->input = bytes;
    call->input_length = length;
    call->input_fd = -1;
}

void portero_call_set_input_fd(portero_call *call, int fd)
{
    portero_call_set_input(call, NULL, 0);
    call->input_fd = fd;
}

void portero_call_set_output_fds(portero_call *call, int output, int errors)
{
    call->output.fd = output;
    call->errors.fd = errors;
}

void portero_call_set_output_limit(portero_call *call, size_t bytes)
{
    call->output.kept.limit = call->errors.kept.limit = bytes;
}

void portero_call_set_append(portero_call *call, int append)
{
    call->append = append != 0;
}

void portero_call_set_grant(portero_call *call, const char *json)
{
    call->grant = json;
}

static bool is_header(const char *line)
{
    static const char *const ours[] = {
        "Host:", "Content-Length:", "Transfer-Encoding:", "Connection:"};
    size_t name = strspn(line, "!#$%&'*+-.^_`|~0123456789"
                               "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz");

    for (size_t i = 0; i < COUNT(ours); i++)
        if (strncasecmp(line, ours[i], strlen(ours[i])) == 0)
            return false;
    return name > 0 && line[name] == ':' && !strpbrk(line, "\r\n");
}

int portero_call_add_header(portero_call *call, const char *line)
{
    if (is_header(line) && buf_format(&call->headers, "%s\r\n", line))
        return 0;
    errno = call->headers.failed ? E2BIG : EINVAL;
    return client_fail(call, errno, "cannot add the header \"%.200s\"", line);
}

void portero_call_on_pending(portero_call *call, void (*notify)(portero_call *call, void *context),
                             void *context)
{
    call->notify = notify;
    call->context = context;
}

static void begin(portero_call *call)
{
    buf_free(&call->output.kept);
    buf_free(&call->errors.kept);
    call->outcome = OUTCOME_NONE;
    call->rule[0] = call->fault.text[0] = 0;
    call->status = 0;
    call->seq = 0;
}

static int end(portero_call *call, int result)
{
    close_fd(&call->broker);
    wire_fds_close(&call->fds);
    if (result < 0)
        errno = call->fault.code;
    return result;
}

bool client_input_comes_later(const char *tool)
{
    return equal(tool, "fs.write") || equal(tool, "net.connect") || starts_with(tool, "web.");
}

static int ask(portero_call *call)
{
    bool has_grant = call->grant && equal(call->tool, "agent.run");
    ProtobufCBinaryData body = wire_bytes(has_grant ? call->grant : NULL);

    begin(call);
    if (!has_grant && !client_input_comes_later(call->tool)) {
        if (client_gather_input(call, CLIENT_MAX_REQUEST) < 0)
            return PORTERO_FAILED;
        body = (ProtobufCBinaryData){call->input_length, (uint8_t *)call->input};
    }
    return client_ask(call, call->tool, call->args, call->arg_count, body);
}

static int use_descriptors(portero_call *call)
{
    switch (call->handle) {
    case PORTERO__REPLY__HANDLE__NONE:
        return 0;
    case PORTERO__REPLY__HANDLE__FILE:
        return equal(call->tool, "fs.write") ? client_write_file(call) : client_read_file(call);
    case PORTERO__REPLY__HANDLE__DROP:
        return client_write_file(call);
    case PORTERO__REPLY__HANDLE__DIRECTORY:
        return client_fail(call, EISDIR, "that is a folder; fs.list gives its names");
    case PORTERO__REPLY__HANDLE__PROXY:
        return client_fetch(call);
    case PORTERO__REPLY__HANDLE__STREAM:
        return client_relay_stream(call);
    case PORTERO__REPLY__HANDLE__OUTPUT:
        return client_relay_output(call);
    case PORTERO__REPLY__HANDLE__STREAMS:
        return client_relay_streams(call);
    default:
        return client_fail(call, EPROTO, "the broker sent a descriptor of an unknown kind");
    }
}

int portero_call_perform(portero_call *call)
{
    int result = ask(call);
    if (result == 0)
        result = use_descriptors(call);
    if (result == 0)
        result = client_await(call);
    return end(call, result);
}

int portero_call_open(portero_call *call)
{
    /* Asking first would send the mail, or run the command, only to report a failure. */
    if (equal(call->tool, "fs.list") || equal(call->tool, "mail.send") ||
        equal(call->tool, "terminal.run") || equal(call->tool, "agent.run") ||
        starts_with(call->tool, "db.") || starts_with(call->tool, "mcp."))
        return end(call, client_fail(call, EINVAL, "%s yields no descriptor", call->tool));

    int result = ask(call);
    if (result == 0 && call->fds.count != 1)
        result = client_fail(call, EPROTO, "the broker sent no descriptor");
    return end(call, result < 0 ? result : wire_fds_take(&call->fds, 0));
}

int portero_call_list_tools(portero_call *call)
{
    begin(call);
    return end(call, client_ask(call, NULL, NULL, 0, (ProtobufCBinaryData){0}));
}

int portero_open(const char *path)
{
    portero_call *call = portero_call_new("fs.read", (const char *[]){path, NULL});
    int fd = call ? portero_call_open(call) : PORTERO_FAILED;

    portero_call_free(call);
    return fd;
}

static const char *sink_text(const struct sink *sink, size_t *length)
{
    if (length)
        *length = sink->kept.length;
    return buf_text(&sink->kept);
}

const char *portero_call_output(const portero_call *call, size_t *length)
{
    return sink_text(&call->output, length);
}

const char *portero_call_errors(const portero_call *call, size_t *length)
{
    return sink_text(&call->errors, length);
}

const char *portero_call_outcome(const portero_call *call)
{
    return outcome_name(call->outcome);
}

const char *portero_call_rule(const portero_call *call)
{
    return call->rule;
}

const char *portero_call_message(const portero_call *call)
{
    return call->fault.text;
}

int portero_call_status(const portero_call *call)
{
    return call->status;
}

uint64_t portero_call_seq(const portero_call *call)
{
    return call->seq;
}
