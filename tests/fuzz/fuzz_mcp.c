/* Both sides of MCP. Each line but the first goes to `portero mcp` as a client's message, and to
 * the bridge as a server's. The first line is what a stand-in broker answers to any call. Whatever
 * is sent back must be JSON, a message a line. */
#include <sys/socket.h>

#include "capsule/client/mcp/mcp.h"
#include "tests/fuzz/fuzz.h"

/* The bridge's parsing is private to it. What it tells the broker is only packed. */
#define wire_send(socket, message, fds, count) pack_only(message)
static int pack_only(const ProtobufCMessage *message)
{
    AUTO_BUF struct buf frame = BUF(64 * MIB);

    require(wire_pack(&frame, message));
    return 0;
}
#include "capsule/client/mcp/bridge.c" /* NOLINT(bugprone-suspicious-include) */
#undef wire_send

static const char *brokers_answer;
static int brokers_end = -1;

int __wrap_connect(int socket, const struct sockaddr *address, socklen_t length);
int __wrap_connect(int socket, const struct sockaddr *address UNUSED, socklen_t length UNUSED)
{
    Portero__Reply reply = PORTERO__REPLY__INIT;
    int ends[2];

    reply.data = wire_bytes(brokers_answer);
    close_fd(&brokers_end);
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0 &&
            wire_send(ends[0], &reply.base, NULL, 0) == 0 && dup2(ends[1], socket) == socket);
    brokers_end = ends[0];
    return close(ends[1]);
}

static void check_lines(const struct buf *sent)
{
    for (const char *line = buf_text(sent); *line; line += strcspn(line, "\n") + 1) {
        json_error_t error;
        AUTO_JSON json_t *message = rpc_parse_strictly(line, strcspn(line, "\n"), &error);
        require(message || json_error_code(&error) == json_error_stack_overflow);
    }
}

/* Wrapping numbers changes neither what is JSON, nor what Jansson makes of it. */
static void check_numbers(const char *line, size_t length)
{
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY | JSON_REJECT_DUPLICATES;
    json_error_t error;
    AUTO_JSON json_t *plain = json_loadb(line, length, flags, &error);
    AUTO_JSON json_t *exact = rpc_parse_strictly(line, length, NULL);

    if (memchr(line, 0, length) ||
        (!plain && json_error_code(&error) == json_error_numeric_overflow))
        return;
    require(!plain == !exact);
    AUTO_FREE char *text = exact ? rpc_dump(exact, JSON_COMPACT) : NULL;
    AUTO_JSON json_t *again = text ? json_loads(text, flags, NULL) : NULL;
    require(!plain || json_equal(plain, again));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *first = take_first_line(&data, &size);
    struct bridge bridge = {.unsent = BUF(SIZE_MAX - 1), .lines = LINES};
    const char *line;
    size_t length;

    brokers_answer = first;
    buf_add(&bridge.lines.unread, data, size);
    while (lines_next(&bridge.lines, &line, &length) == LINE_READY) {
        AUTO_JSON json_t *message = rpc_parse(line, length);
        AUTO_JSON json_t *answer = message ? mcp_answer(message, &(struct mcp_hooks){0}) : NULL;

        check_numbers(line, length);
        if (answer)
            rpc_add_line(&bridge.unsent, answer);
        take_line(&bridge, line, length);
    }
    check_lines(&bridge.unsent);
    buf_free(&bridge.unsent);
    buf_free(&bridge.lines.unread);
    return 0;
}
