/* Sockets are watched edge-triggered, so a busy connection costs no calls to epoll_ctl. All of them
 * read through one buffer, and so an idle one holds no memory. */
#include "broker/workers/proxy/stream.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

enum {
    MAX_UNSENT = 64 * 1024 * 1024, /* a held body, or what a small piece decompresses to */
    PROBE_SECONDS = 10,
    BULK = 32 * 1024, /* after a read this large, the next is spliced */
};

static uint8_t scratch[STREAM_WINDOW];

static void on_event(int fd UNUSED, short what, void *argument)
{
    struct stream *stream = argument;

    stream->can_read |= (what & EV_READ) != 0;
    stream->can_write |= (what & EV_WRITE) != 0;
    stream->waker.wake(stream->waker.owner);
}

void stream_open(struct stream *stream, int fd, struct waker waker)
{
    *stream = (struct stream){
        .fd = fd,
        .in = BUF(2 * STREAM_WINDOW),
        .out = BUF(MAX_UNSENT),
        .waker = waker,
        .event =
            event_new(waker.base, fd, EV_READ | EV_WRITE | EV_ET | EV_PERSIST, on_event, stream),
    };
    if (!stream->event || event_add(stream->event, NULL) < 0)
        die("cannot watch a socket");
    /* A head and its body may go out in two writes. This fails, harmlessly, on a Unix socket. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

void stream_close(struct stream *stream)
{
    if (!stream->event)
        return;
    event_free(stream->event);
    SSL_free(stream->tls);
    close(stream->fd);
    buf_free(&stream->in);
    buf_free(&stream->out);
    buf_free(&stream->early);
    *stream = (struct stream){0};
}

static ssize_t socket_read(struct stream *stream, void *into, size_t most)
{
    errno = EAGAIN;
    ssize_t got = stream->can_read ? read(stream->fd, into, most) : -1;
    if (got < 0 && errno == EAGAIN)
        stream->can_read = false;
    return got;
}

static ssize_t socket_write(struct stream *stream, const void *bytes, size_t length)
{
    errno = EAGAIN;
    ssize_t sent = stream->can_write ? write(stream->fd, bytes, length) : -1;
    if (sent < 0 && errno == EAGAIN)
        stream->can_write = false;
    return sent;
}

static int bio_read(BIO *bio, char *into, int most)
{
    struct stream *stream = BIO_get_data(bio);
    size_t early = stream->early.length < (size_t)most ? stream->early.length : (size_t)most;

    BIO_clear_retry_flags(bio);
    if (early) {
        memcpy(into, stream->early.data, early);
        buf_consume(&stream->early, early);
        if (!stream->early.length)
            buf_free(&stream->early);
        return (int)early;
    }
    ssize_t got = socket_read(stream, into, (size_t)most);
    if (got < 0 && errno == EAGAIN)
        BIO_set_retry_read(bio);
    else if (got < 0)
        stream->read_error = errno;
    return (int)got;
}

static int bio_write(BIO *bio, const char *bytes, int length)
{
    ssize_t sent = socket_write(BIO_get_data(bio), bytes, (size_t)length);

    BIO_clear_retry_flags(bio);
    if (sent < 0 && errno == EAGAIN)
        BIO_set_retry_write(bio);
    return (int)sent;
}

static long bio_control(BIO *bio UNUSED, int command, long number UNUSED, void *pointer UNUSED)
{
    return command == BIO_CTRL_FLUSH;
}

void stream_start_tls(struct stream *stream, SSL *tls)
{
    static BIO_METHOD *method;

    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "stream"))) {
        BIO_meth_set_read(method, bio_read);
        BIO_meth_set_write(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    BIO *bio = method ? BIO_new(method) : NULL;
    if (!bio)
        die("out of memory");
    BIO_set_data(bio, stream);
    SSL_set_bio(tls, bio, bio);
    stream->tls = tls;
    stream->early = stream->in;
    stream->in = BUF(stream->in.limit);
}

static size_t tls_read(struct stream *stream, size_t most)
{
    size_t total = 0, got;

    ERR_clear_error();
    while (total < most && SSL_read_ex(stream->tls, scratch + total, most - total, &got))
        total += got;
    if (total == most)
        return total;

    /* Many servers end without close_notify, so that counts as an end; framing tells the rest. */
    int error = SSL_get_error(stream->tls, 0);
    stream->ended = error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE;
    if (error == SSL_ERROR_SSL && !stream->read_error)
        stream->read_error = EPROTO;
    return total;
}

/* Into `scratch`. */
static size_t read_some(struct stream *stream, size_t most)
{
    ssize_t got =
        stream->tls ? (ssize_t)tls_read(stream, most) : socket_read(stream, scratch, most);

    if (!stream->tls && (got == 0 || (got < 0 && errno != EAGAIN))) {
        stream->ended = true;
        stream->read_error = got < 0 ? errno : 0;
    }
    if (got < 0)
        return 0;
    stream->received += (size_t)got;
    return (size_t)got;
}

/* If the cause was ours, the peer would otherwise wait for the rest for ever. */
static void give_up_writing(struct stream *stream)
{
    stream->write_failed = true;
    shutdown(stream->fd, SHUT_WR);
}

static size_t write_some(struct stream *stream, const uint8_t *bytes, size_t length)
{
    size_t total = 0, sent;

    if (!stream->tls) {
        ssize_t written;
        while (total < length &&
               (written = socket_write(stream, bytes + total, length - total)) > 0)
            total += (size_t)written;
        if (total < length && errno != EAGAIN)
            give_up_writing(stream);
        return total;
    }
    ERR_clear_error();
    while (total < length && SSL_write_ex(stream->tls, bytes + total, length - total, &sent))
        total += sent;
    if (total < length) {
        int error = SSL_get_error(stream->tls, 0);
        if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE)
            give_up_writing(stream);
    }
    return total;
}

bool stream_fill(struct stream *stream, size_t most)
{
    if (stream->ended || stream->in.length >= most)
        return false;
    size_t got = read_some(stream, most - stream->in.length);
    if (got && !buf_add(&stream->in, scratch, got))
        die("out of memory");
    return got || stream->ended;
}

size_t stream_unsent(const struct stream *stream)
{
    return stream->out.length - stream->sent;
}

bool stream_flush(struct stream *stream)
{
    size_t unsent = stream_unsent(stream), sent = 0;

    if (stream->out.failed)
        give_up_writing(stream);
    if (!unsent)
        return false;
    if (!stream->write_failed)
        sent = write_some(stream, stream->out.data + stream->sent, unsent);
    stream->sent = stream->write_failed ? stream->out.length : stream->sent + sent;
    if (stream->sent >= stream_unsent(stream)) {
        buf_consume(&stream->out, stream->sent);
        stream->sent = 0;
    }
    return sent || stream->write_failed;
}

void stream_quick_ack(const struct stream *stream)
{
    setsockopt(stream->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
}

/* One pipe serves every connection, so it is left empty. NULL if there is none of full size. */
static const int *shared_pipe(void)
{
    static int ends[2] = {-1, -1};
    static bool tried;

    if (!tried && pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0 &&
        fcntl(ends[0], F_SETPIPE_SZ, STREAM_WINDOW) < 0) {
        close_fd(&ends[0]);
        close_fd(&ends[1]);
    }
    tried = true;
    return ends[0] < 0 ? NULL : ends;
}

/* Moves bytes without copying them. It concludes nothing from a failure or an end, as splice also
 * stops at TCP's urgent mark: read() and write() look again. */
static size_t splice_some(struct stream *from, struct stream *to, size_t window)
{
    const int *pipe = from->in_bulk && !from->tls && !to->tls ? shared_pipe() : NULL;
    ssize_t got = pipe && from->can_read ? splice(from->fd, NULL, pipe[1], NULL, window, 0) : 0;

    if (got <= 0)
        return 0;
    ssize_t sent = splice(pipe[0], NULL, to->fd, NULL, (size_t)got, 0);
    ssize_t left = sent < 0 ? got : got - sent;
    if (left && read(pipe[0], scratch, (size_t)left) != left)
        die("cannot empty the proxy's pipe");
    if (left)
        buf_add(&to->out, scratch, (size_t)left);
    from->received += (size_t)got;
    return (size_t)got;
}

static size_t copy_some(struct stream *from, struct stream *to, size_t window)
{
    size_t got = read_some(from, window);
    size_t sent = got ? write_some(to, scratch, got) : 0;

    if (sent < got)
        buf_add(&to->out, scratch + sent, got - sent);
    return got;
}

bool stream_relay(struct stream *from, struct stream *to, enum relay how, size_t window)
{
    if (from->in.length) {
        buf_add(&to->out, from->in.data, from->in.length);
        buf_free(&from->in);
    }
    if (stream_unsent(to))
        return stream_flush(to);
    if (to->write_failed || to->shut)
        return false;
    if (from->ended) {
        if (!from->read_error)
            stream_shut(to);
        return to->shut;
    }

    size_t got = how == RELAY_SPLICE ? splice_some(from, to, window) : 0;
    if (!got)
        got = copy_some(from, to, window);
    if (got)
        from->in_bulk = got >= BULK;
    if (got && got < IDLE_CAPACITY)
        stream_quick_ack(from);
    to->write_failed |= to->out.failed;
    return got || from->ended;
}

void stream_shut(struct stream *stream)
{
    if (stream->tls && !stream->write_failed && !stream->read_error &&
        SSL_is_init_finished(stream->tls))
        SSL_shutdown(stream->tls);
    shutdown(stream->fd, SHUT_WR);
    stream->shut = true;
}

void stream_trim(struct stream *stream, size_t keep)
{
    if (!stream->in.length && stream->in.capacity > keep)
        buf_free(&stream->in);
    if (!stream->out.length && stream->out.capacity > keep)
        buf_free(&stream->out);
}

size_t stream_memory(const struct stream *stream)
{
    return stream->in.capacity + stream->out.capacity + stream->early.capacity;
}

/* These fail, harmlessly, on a Unix socket. */
void stream_probe(const struct stream *stream)
{
    setsockopt(stream->fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){PROBE_SECONDS}, sizeof(int));
    setsockopt(stream->fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){PROBE_SECONDS}, sizeof(int));
    setsockopt(stream->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

void stream_reset_on_close(struct stream *stream)
{
    if (stream->event)
        setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
}

bool stream_hung_up(const struct stream *stream)
{
    return poll(&(struct pollfd){.fd = stream->fd}, 1, 0) > 0;
}
