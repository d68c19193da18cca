/* The wire format on an event loop: whole messages in, a bounded queue out, and never a wait. */
#pragma once

#include <event2/event.h>

#include "proto/wire.h"

enum {
    CHANNEL_FD_WEIGHT = 16 * 1024 /* in a backlog, a queued descriptor counts as this many bytes */
};

struct channel;

struct channel_type {
    const ProtobufCMessageDescriptor *incoming;
    size_t max_size; /* of one incoming message */
    size_t max_fds;  /* on one incoming message */
    /* While this many bytes wait to be sent, nothing is read: a peer that does not take its replies
     * only stalls itself. 0 where both ends send unasked, as two such peers would deadlock. */
    size_t pause_at;

    /* The message and the descriptors that were not taken are freed afterwards. */
    void (*on_message)(void *owner, const void *message, struct wire_fds *fds);
    /* `problem` is NULL if the peer simply left. Nothing more arrives; the owner frees. */
    void (*on_close)(void *owner, const char *problem);
    /* Optional: this much of the next message has arrived. Returns a problem to end on, or NULL. */
    const char *(*on_partial)(void *owner, size_t bytes);
    /* Optional: everything that had to be queued has been sent. */
    void (*on_drain)(void *owner);
};

/* Takes the socket. A channel may be freed from within its own callbacks. */
struct channel *channel_new(struct event_base *base, int socket, const struct channel_type *type,
                            void *owner) NEVER_NULL;
void channel_free(struct channel *channel);

/* Descriptors are borrowed. Never calls back; a failure shows later, as on_close. */
void channel_send(struct channel *channel, const ProtobufCMessage *message, const int *fds,
                  size_t fd_count);
size_t channel_backlog(const struct channel *channel); /* bytes waiting to be sent */
void channel_pause(struct channel *channel, bool paused);
int channel_socket(const struct channel *channel);

/* For a peer known to be gone: delivers what it had sent, and then `on_close`, before returning. */
void channel_read_rest(struct channel *channel);

/* Reads in this turn of the loop, without waiting to be told that something is there. */
void channel_expect(struct channel *channel);
