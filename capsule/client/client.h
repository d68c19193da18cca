/* The inside of libportero. It runs in other people's programs, so it never exits, prints or
 * handles a signal. It enforces nothing: the broker does not trust it. */
#pragma once

#include "capsule/client/portero.h"
#include "proto/agent.pb-c.h"
#include "proto/fault.h"
#include "proto/outcome.h"
#include "proto/wire.h"

enum {
    CLIENT_MAX_REQUEST = 2 * 1024 * 1024,
    CLIENT_CHUNK = 64 * 1024,
    CLIENT_MAX_URL = 20 * 1024,
};

/* Where output goes: to `fd`, or if that is negative into `kept`. */
struct sink {
    int fd;
    struct buf kept;
};

struct portero_call {
    char *tool;
    ProtobufCBinaryData *args;
    size_t arg_count;
    bool append;
    bool with_servers;
    off_t offset;       /* where fs.read starts */
    struct buf headers; /* each with its CRLF */
    const uint8_t *input;
    size_t input_length;
    int input_fd;
    struct buf gathered; /* all of `input_fd`, where it is needed in one piece */
    void (*notify)(portero_call *call, void *context);
    void *context;
    void (*on_progress)(ProtobufCBinaryData json); /* or NULL; for mcp.NAME */

    /* For agent.run. Without a `grant`, the input is that. */
    const char *grant;
    char *const *environment;    /* NULL for this process's */
    ProtobufCBinaryData streams; /* a packed Streams, from `portero run` alone */
    void (*on_stopped)(void);    /* or NULL */

    struct sink output, errors;
    Outcome outcome;
    char rule[512];
    struct fault fault; /* also a refusal's message */
    int status;
    uint64_t seq;

    int broker; /* while replies are to come */
    Portero__Reply__Handle handle;
    struct wire_fds fds;
    /* With a PROXY: the URL as the broker spells it, or empty. With STREAMS: the sub-agent's name.
     */
    char said[CLIENT_MAX_URL];
};

static inline void client_free(portero_call **call)
{
    portero_call_free(*call);
}
#define AUTO_CALL __attribute__((cleanup(client_free)))

/* Unless it says otherwise, each returns 0, PORTERO_FAILED or PORTERO_REFUSED, with `fault` set. */
#define client_fail(call, code, ...) \
    (fault_set(&(call)->fault, (code), __VA_ARGS__), PORTERO_FAILED)
int client_refuse(portero_call *call, Outcome outcome, const char *rule, const char *message);

/* Sends a call on a new connection, and takes replies up to the last or one with descriptors. */
int client_ask(portero_call *call, const char *tool, ProtobufCBinaryData *args, size_t count,
               ProtobufCBinaryData body);
int client_await(portero_call *call); /* the replies that are left */

/* These take their input through the descriptor that they yield; the rest, in the request. */
bool client_input_comes_later(const char *tool);

int client_emit(portero_call *call, struct sink *sink, const void *bytes, size_t length);
int client_gather_input(portero_call *call, size_t most);
int client_send_all(int socket, const void *bytes, size_t length); /* 0, or -1 with errno */
ssize_t client_read(int fd, void *into, size_t most); /* read(), until it has an answer */

/* What is done with each kind of descriptor. */
int client_read_file(portero_call *call);
int client_write_file(portero_call *call);
int client_relay_stream(portero_call *call);
int client_relay_output(portero_call *call);
int client_relay_streams(portero_call *call);
int client_fetch(portero_call *call);

/* A drop box answers with one byte once it has kept everything, or has given up. */
int client_close_drop(portero_call *call, int socket);
