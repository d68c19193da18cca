/* A non-blocking socket, plain or under TLS, with a buffer each way. Its owner is woken when
 * something may have changed, and then calls these until none reports progress. */
#pragma once

#include <event2/event.h>
#include <openssl/ssl.h>

#include "proto/buf.h"

enum {
    STREAM_WINDOW = 256 * 1024, /* the most that is read at once, or left to pile up */
    IDLE_CAPACITY = 8 * 1024,   /* the largest empty buffer that is kept between requests */
};

struct waker {
    struct event_base *base;
    void (*wake)(void *owner);
    void *owner;
};

struct stream {
    SSL *tls;
    struct buf in, out;
    bool ended;        /* nothing more will arrive */
    int read_error;    /* an errno, if it did not end in good order */
    bool write_failed; /* nothing more can be sent; what is added to `out` is dropped */
    bool shut;         /* stream_shut() was called */
    uint64_t received;

    int fd;
    struct event *event; /* NULL while it is closed */
    struct waker waker;
    struct buf early; /* read before TLS began */
    size_t sent;      /* of `out` */
    bool can_read, can_write, in_bulk;
};

/* Spliced bytes may still be the sender's own pages, lent by sendfile or vmsplice, which it can
 * rewrite until the far end reads them, even after a cut. So what a capsule sends is copied. */
enum relay {
    RELAY_COPY,
    RELAY_SPLICE
};

void stream_open(struct stream *stream, int fd, struct waker waker); /* takes the fd */
void stream_close(struct stream *stream);                            /* a zeroed one is fine */

/* Takes `tls`. Whatever is in `in` is the start of the handshake. */
void stream_start_tls(struct stream *stream, SSL *tls);

/* Each returns whether anything changed. */
bool stream_fill(struct stream *stream, size_t most); /* until `in` holds that much */
bool stream_flush(struct stream *stream);
/* Passes on up to `window` bytes, or the end of file. */
bool stream_relay(struct stream *from, struct stream *to, enum relay how, size_t window);

size_t stream_unsent(const struct stream *stream);
void stream_shut(struct stream *stream);              /* says that nothing more will be sent */
void stream_trim(struct stream *stream, size_t keep); /* frees empty buffers larger than that */
size_t stream_memory(const struct stream *stream);    /* what its buffers take */

/* More is expected: acknowledges at once, as the peer may be holding it back until then. */
void stream_quick_ack(const struct stream *stream);

/* Has the kernel probe a silent peer, so that one that is gone shows as a reset. */
void stream_probe(const struct stream *stream);

/* Makes closing it a reset, so that the peer sees an error rather than an end. */
void stream_reset_on_close(struct stream *stream);

/* The peer has closed both ways, as far as the socket can tell. */
bool stream_hung_up(const struct stream *stream);
