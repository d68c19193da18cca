/* Sends the messages of one turn of the loop in one frame. Between broker and proxy a request takes
 * three messages, and their system calls would otherwise cost as much as the request itself. */
#pragma once

#include "proto/channel.h"

enum {
    BATCH_MOST = 128
};

struct batch {
    struct channel *channel; /* NULL while it is closed */
    struct event *soon;
    void (*on_sent)(void *owner); /* optional, from the loop */
    void *owner;
    ProtobufCBinaryData items[BATCH_MOST];
    size_t count, bytes;
};

/* As channel_new(). Frames arrive as the `incoming` type, whose field 1 repeats the messages. */
void batch_open(struct batch *batch, struct event_base *base, int socket,
                const struct channel_type *type, void *owner);
void batch_close(struct batch *batch);

/* A message with descriptors, which are borrowed, gets a frame of its own. */
void batch_add(struct batch *batch, const ProtobufCMessage *message, const int *fds,
               size_t fd_count);
