/* Frames on a socket. They must read the same in any pieces, and no descriptor that came with them
 * may stay open. The first byte chooses the type of message, and the second the pieces. */
#include <fcntl.h>
#include <sys/socket.h>

#include "broker/policy/request.h"
#include "proto/agent.pb-c.h"
#include "proto/bridge.pb-c.h"
#include "proto/init.pb-c.h"
#include "proto/launch.pb-c.h"
#include "proto/operator.pb-c.h"
#include "proto/serve.pb-c.h"
#include "proto/wire.h"
#include "proto/worker_content.pb-c.h"
#include "proto/worker_db.pb-c.h"
#include "proto/worker_proxy.pb-c.h"
#include "tests/fuzz/fuzz.h"

static const ProtobufCMessageDescriptor *const types[] = {
    &portero__request__descriptor,          &portero__reply__descriptor,
    &portero__bridge_reply__descriptor,     &portero__from_init__descriptor,
    &portero__from_caller__descriptor,      &portero__operator_request__descriptor,
    &portero__console_query__descriptor,    &portero__content_answer__descriptor,
    &portero__db_reply__descriptor,         &portero__from_proxy__descriptor,
    &portero__from_proxy_batch__descriptor,
};

static void parse_call(const Portero__Call *call)
{
    AUTO_FREE char *tool = xstrndup((const char *)call->tool.data, call->tool.len);
    AUTO_LIST struct list args = {0};
    struct request request;

    for (size_t i = 0; i < call->n_args; i++)
        list_take(&args, xstrndup((const char *)call->args[i].data, call->args[i].len));
    request_parse(&request, tool, args.items, args.count, "/p", "/h");
    request_free(&request);
}

static enum wire_status read_frames(struct wire_reader *reader, int socket, struct buf *seen)
{
    for (;;) {
        AUTO_MESSAGE ProtobufCMessage *message = NULL;
        AUTO_FDS struct wire_fds fds = {0};
        enum wire_status status = wire_read(reader, socket, &message, &fds);
        const Portero__Request *request = (const Portero__Request *)message;

        if (status != WIRE_MESSAGE)
            return status;
        require(fds.count <= reader->max_fds);
        wire_pack(seen, message);
        if (reader->type == types[0] && request->body_case == PORTERO__REQUEST__BODY_CALL)
            parse_call(request->call);
    }
}

/* With `max_fds`, each piece carries a descriptor. */
static struct buf read_in_pieces(const uint8_t *data, size_t size, size_t piece, size_t max_fds)
{
    struct wire_reader reader = {
        .type = types[data[0] % COUNT(types)], .max_size = 32 * KIB, .max_fds = max_fds};
    enum wire_status status = WIRE_AGAIN;
    struct buf seen = BUF(MIB);
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    for (size_t at = 2; at < size && status == WIRE_AGAIN; at += piece) {
        size_t count = size - at < piece ? size - at : piece;
        require(wire_write(ends[0], data + at, count, &(int){STDIN_FILENO}, max_fds > 0) ==
                (ssize_t)count);
        status = read_frames(&reader, ends[1], &seen);
    }
    close(ends[0]);
    if (status == WIRE_AGAIN)
        status = read_frames(&reader, ends[1], &seen);
    buf_format(&seen, "%d %s", status, reader.problem ? reader.problem : "");
    wire_reader_free(&reader);
    close(ends[1]);
    return seen;
}

static int count_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < 16; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    size_t piece = (size_t)data[1] + 1;
    int before = count_descriptors();
    AUTO_BUF struct buf whole = read_in_pieces(data, size, 64 * KIB, 0);
    AUTO_BUF struct buf pieces = read_in_pieces(data, size, piece, 0);
    AUTO_BUF UNUSED struct buf laden = read_in_pieces(data, size, piece, 3);

    require(same_bytes(&whole, &pieces) && count_descriptors() == before);
    return 0;
}
