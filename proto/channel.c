#include "proto/channel.h"

#include <fcntl.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "proto/io.h"

enum {
    MESSAGES_PER_TURN = 64, /* then other peers get theirs */
    MAX_BACKLOG = 256 * 1024 * 1024,
};

struct frame {
    STAILQ_ENTRY(frame) link;
    struct buf bytes;
    size_t sent, weight;
    struct wire_fds fds;
};

struct channel {
    const struct channel_type *type;
    void *owner;
    int socket;
    struct event *readable, *writable;
    struct wire_reader reader;
    STAILQ_HEAD(, frame) queue;
    size_t backlog;
    const char *failure; /* met while sending, and reported from the loop */
    bool paused, closed, peer_gone, calling, freed;
};

static void watch(struct channel *channel)
{
    bool full = channel->type->pause_at && channel->backlog >= channel->type->pause_at;
    bool wants[] = {!channel->paused && !full, !STAILQ_EMPTY(&channel->queue)};
    struct event *events[] = {channel->readable, channel->writable};

    for (size_t i = 0; i < COUNT(events); i++) {
        if (channel->closed || (!wants[i] && !channel->failure))
            event_del(events[i]);
        else if (event_add(events[i], NULL) < 0)
            die("cannot watch a socket");
    }
}

static void drop_first(struct channel *channel)
{
    struct frame *frame = STAILQ_FIRST(&channel->queue);
    STAILQ_REMOVE_HEAD(&channel->queue, link);
    channel->backlog -= frame->weight;
    buf_free(&frame->bytes);
    wire_fds_close(&frame->fds);
    free(frame);
}

static void drop_queue(struct channel *channel)
{
    while (!STAILQ_EMPTY(&channel->queue))
        drop_first(channel);
}

static void note_send_failure(struct channel *channel)
{
    /* A peer that left may have said something first, so reading goes on to its end of file. */
    if (errno == EPIPE || errno == ECONNRESET) {
        channel->peer_gone = true;
    } else {
        channel->failure = "a message could not be sent";
        event_active(channel->readable, EV_READ, 0);
    }
    drop_queue(channel);
}

/* Ends a callback. Returns false if the owner freed the channel meanwhile. */
static bool end_call(struct channel *channel)
{
    channel->calling = false;
    if (!channel->freed)
        return true;
    channel_free(channel);
    return false;
}

static void read_messages(struct channel *channel, size_t most)
{
    int socket = channel->socket;

    for (size_t turn = 0; turn < most && !channel->closed; turn++) {
        AUTO_MESSAGE void *message = NULL;
        AUTO_FDS struct wire_fds fds = {0};

        if (!channel->failure && !event_pending(channel->readable, EV_READ, NULL))
            return;
        enum wire_status status =
            channel->failure ? WIRE_BROKEN : wire_read(&channel->reader, socket, &message, &fds);
        if (status == WIRE_AGAIN && channel->type->on_partial)
            channel->failure =
                channel->type->on_partial(channel->owner, channel->reader.body.length);
        if (status == WIRE_AGAIN && !channel->failure)
            return;
        channel->calling = true;
        if (status == WIRE_MESSAGE) {
            channel->type->on_message(channel->owner, message, &fds);
        } else {
            channel->closed = true;
            watch(channel);
            channel->type->on_close(channel->owner,
                                    channel->failure ? channel->failure : channel->reader.problem);
        }
        if (!end_call(channel))
            return;
    }
}

static void on_readable(int socket UNUSED, short what UNUSED, void *channel)
{
    read_messages(channel, MESSAGES_PER_TURN);
}

void channel_read_rest(struct channel *channel)
{
    if (shutdown(channel->socket, SHUT_RD) == 0) /* so that there is an end to it */
        read_messages(channel, SIZE_MAX);
}

static void on_writable(int socket, short what UNUSED, void *argument)
{
    struct channel *channel = argument;
    struct frame *frame;

    while ((frame = STAILQ_FIRST(&channel->queue))) {
        ssize_t sent =
            wire_write(socket, frame->bytes.data + frame->sent, frame->bytes.length - frame->sent,
                       frame->fds.fd, frame->fds.count);
        if (sent < 0) {
            if (errno != EAGAIN)
                note_send_failure(channel);
            break;
        }
        wire_fds_close(&frame->fds);
        if ((frame->sent += (size_t)sent) == frame->bytes.length)
            drop_first(channel);
    }
    watch(channel);
    if (STAILQ_EMPTY(&channel->queue) && channel->type->on_drain) {
        channel->calling = true;
        channel->type->on_drain(channel->owner);
        end_call(channel);
    }
}

struct channel *channel_new(struct event_base *base, int socket, const struct channel_type *type,
                            void *owner)
{
    struct channel *channel = xcalloc(1, sizeof(*channel));

    *channel = (struct channel){
        .type = type,
        .owner = owner,
        .socket = socket,
        .readable = event_new(base, socket, EV_READ | EV_PERSIST, on_readable, channel),
        .writable = event_new(base, socket, EV_WRITE | EV_PERSIST, on_writable, channel),
        .reader = {.type = type->incoming, .max_size = type->max_size, .max_fds = type->max_fds},
    };
    if (!channel->readable || !channel->writable || set_nonblocking(socket) < 0)
        die("cannot watch a socket: %s", strerror(errno));
    STAILQ_INIT(&channel->queue);
    watch(channel);
    return channel;
}

void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    channel->closed = channel->freed = true;
    if (channel->calling)
        return;
    event_free(channel->readable);
    event_free(channel->writable);
    drop_queue(channel);
    wire_reader_free(&channel->reader);
    close(channel->socket);
    free(channel);
}

static int enqueue(struct channel *channel, struct buf *bytes, size_t sent, const int *fds,
                   size_t fd_count)
{
    struct frame *frame = xcalloc(1, sizeof(*frame));

    *frame = (struct frame){
        .bytes = *bytes, .sent = sent, .weight = bytes->length + fd_count * CHANNEL_FD_WEIGHT};
    *bytes = BUF(0);
    STAILQ_INSERT_TAIL(&channel->queue, frame, link);
    channel->backlog += frame->weight;

    errno = ENOBUFS;
    if (channel->backlog > MAX_BACKLOG || fd_count > WIRE_MAX_FDS)
        return -1;
    for (size_t i = 0; i < fd_count; i++)
        if ((frame->fds.fd[frame->fds.count++] = fcntl(fds[i], F_DUPFD_CLOEXEC, 3)) < 0)
            return -1;
    return 0;
}

void channel_send(struct channel *channel, const ProtobufCMessage *message, const int *fds,
                  size_t fd_count)
{
    AUTO_BUF struct buf bytes = BUF(MAX_BACKLOG);
    ssize_t sent = 0;

    if (channel->closed || channel->peer_gone || channel->failure)
        return;
    if (!wire_pack(&bytes, message))
        die("out of memory");
    if (STAILQ_EMPTY(&channel->queue))
        sent = wire_write(channel->socket, bytes.data, bytes.length, fds, fd_count);
    if (sent == (ssize_t)bytes.length)
        return;
    if (sent < 0 && errno == EAGAIN)
        sent = 0;
    if (sent < 0 || enqueue(channel, &bytes, (size_t)sent, fds, sent ? 0 : fd_count) < 0)
        note_send_failure(channel);
    watch(channel);
}

void channel_expect(struct channel *channel)
{
    event_active(channel->readable, EV_READ, 0);
}

size_t channel_backlog(const struct channel *channel)
{
    return channel->backlog;
}

void channel_pause(struct channel *channel, bool paused)
{
    channel->paused = paused;
    watch(channel);
}

int channel_socket(const struct channel *channel)
{
    return channel->socket;
}
