#include "broker/shared/batch.h"

#include "proto/worker_proxy.pb-c.h"

enum {
    BATCH_BYTES = 128 * 1024 /* then it is sent at once */
};

static void clear(struct batch *batch)
{
    for (; batch->count; batch->count--) {
        ProtobufCBinaryData *item = &batch->items[batch->count - 1];

        explicit_bzero(item->data, item->len); /* it may hold a key */
        free(item->data);
    }
    batch->bytes = 0;
}

static void send_now(struct batch *batch, const int *fds, size_t fd_count)
{
    Portero__Packed frame = PORTERO__PACKED__INIT;

    frame.items = batch->items;
    frame.n_items = batch->count;
    if (batch->count)
        channel_send(batch->channel, &frame.base, fds, fd_count);
    clear(batch);
}

static void on_soon(int fd UNUSED, short what UNUSED, void *argument)
{
    struct batch *batch = argument;

    send_now(batch, NULL, 0);
    if (batch->on_sent)
        batch->on_sent(batch->owner);
}

void batch_open(struct batch *batch, struct event_base *base, int socket,
                const struct channel_type *type, void *owner)
{
    batch->channel = channel_new(base, socket, type, owner);
    batch->owner = owner;
    if (!(batch->soon = event_new(base, -1, 0, on_soon, batch)))
        die("out of memory");
}

void batch_close(struct batch *batch)
{
    clear(batch);
    channel_free(take_pointer(&batch->channel));
    event_free(take_pointer(&batch->soon));
}

void batch_add(struct batch *batch, const ProtobufCMessage *message, const int *fds,
               size_t fd_count)
{
    if (fd_count)
        send_now(batch, NULL, 0);
    batch->items[batch->count] = wire_packed(message);
    batch->bytes += batch->items[batch->count++].len;
    if (fd_count || batch->count == BATCH_MOST || batch->bytes >= BATCH_BYTES)
        send_now(batch, fds, fd_count);
    event_active(batch->soon, EV_TIMEOUT, 0);
}
