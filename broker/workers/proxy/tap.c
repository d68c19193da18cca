#include "broker/workers/proxy/tap.h"

#include <fnmatch.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "proto/channel.h"
#include "proto/worker_conversation.pb-c.h"

#define STEP(name) PORTERO__OVERHEARD__STEP__##name

enum {
    HOLD_US = 5000,
    PIECE = 128 * 1024,
    MAX_HELD = 8 * PIECE,          /* beside a body that was gathered whole */
    SEND_BUFFER = 4 * 1024 * 1024, /* or net.core.wmem_max */
    MAX_BACKLOG = 96 * 1024 * 1024,
};

struct tap {
    LIST_ENTRY(tap) link;
    uint64_t turn;
    const char *api;
    char *path, *request_encoding, *reply_encoding;
    int status;
    struct sent *sent;
    struct event *due;
    struct buf request, reply; /* held */
    int64_t request_ns, reply_ns;
    bool request_ended, is_private, overran;
    unsigned told; /* a bit for each step that the worker has had */
};

static struct {
    struct event_base *base;
    struct channel *worker;
    void (*on_idle)(void *owner);
    LIST_HEAD(, tap) open;
    bool is_private;
} taps;

const char *tap_api(const char *method, const char *path)
{
    static const char *const routes[][2] = {
        {"*/v1/messages", "anthropic"},
        {"*/publishers/anthropic/models/claude*awPredict", "anthropic"},
        {"*/chat/completions", "chat"},
        {"*/responses", "responses"},
        {"*/responses/compact", "responses"},
        {"*:generateContent", "gemini"},
        {"*:streamGenerateContent", "gemini"},
    };

    for (size_t i = 0; i < COUNT(routes) && equal(method, "POST"); i++)
        if (fnmatch(routes[i][0], path, 0) == 0)
            return routes[i][1];
    return NULL;
}

static void on_worker_gone(void *owner, const char *problem UNUSED)
{
    channel_free(take_pointer(&taps.worker));
    taps.on_idle(owner);
}

static void on_worker_message(void *owner, const void *message UNUSED, struct wire_fds *fds UNUSED)
{
    on_worker_gone(owner, "it has nothing to say to the proxy");
}

static void on_drain(void *owner)
{
    taps.on_idle(owner);
}

void taps_connect(struct event_base *base, int socket, void (*on_idle)(void *owner), void *owner)
{
    static const struct channel_type type = {.incoming = &portero__conversation_setup__descriptor,
                                             .on_message = on_worker_message,
                                             .on_close = on_worker_gone,
                                             .on_drain = on_drain};

    /* The worker gets no more than this for each turn of the loop, which may read a whole request.
     */
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER}, sizeof(int));
    channel_free(taps.worker);
    taps.base = base;
    taps.on_idle = on_idle;
    taps.worker = channel_new(base, socket, &type, owner);
}

bool taps_are_idle(void)
{
    return !taps.worker || !channel_backlog(taps.worker);
}

void taps_mark_private(void)
{
    taps.is_private = true;
}

static void tell(struct tap *tap, Portero__Overheard__Step step, Portero__Overheard *heard)
{
    heard->step = step;
    heard->turn = tap->turn;
    heard->time_ns = step > STEP(REQUEST_END) && tap->reply_ns ? tap->reply_ns : tap->request_ns;
    heard->is_private = tap->is_private;
    tap->told |= 1U << step;
    if (taps.worker)
        channel_send(taps.worker, &heard->base, NULL, 0);
}

static void tell_once(struct tap *tap, Portero__Overheard__Step step, char *encoding)
{
    Portero__Overheard heard = PORTERO__OVERHEARD__INIT;

    heard.api = (char *)tap->api;
    heard.path = tap->path;
    heard.encoding = encoding;
    heard.status = (uint32_t)tap->status;
    if (!(tap->told & 1U << step))
        tell(tap, step, &heard);
}

static void tell_body(struct tap *tap, Portero__Overheard__Step step, struct buf *held)
{
    Portero__Overheard heard = PORTERO__OVERHEARD__INIT;

    tap->overran |= held->length && taps.worker && channel_backlog(taps.worker) > MAX_BACKLOG;
    for (size_t at = 0; at < held->length && !tap->overran; at += PIECE) {
        heard.body = (ProtobufCBinaryData){MIN(held->length - at, PIECE), held->data + at};
        tell(tap, step, &heard);
    }
    buf_free(held);
}

static void flush(struct tap *tap)
{
    evtimer_del(tap->due);
    tell_once(tap, STEP(BEGIN), tap->request_encoding);
    sent_add(tap->sent, tap->request.data, tap->request.length);
    tell_body(tap, STEP(REQUEST), &tap->request);
    if (tap->request_ended && !tap->overran)
        tell_once(tap, STEP(REQUEST_END), NULL);
    if (tap->status)
        tell_once(tap, STEP(REPLY_BEGIN), tap->reply_encoding);
    tell_body(tap, STEP(REPLY), &tap->reply);
}

static void on_due(int fd UNUSED, short what UNUSED, void *tap)
{
    flush(tap);
}

static void flush_soon(struct tap *tap)
{
    if (!evtimer_pending(tap->due, NULL))
        evtimer_add(tap->due, &(struct timeval){.tv_usec = HOLD_US});
}

void taps_sync(void)
{
    Portero__Overheard sync = PORTERO__OVERHEARD__INIT;
    struct tap *tap;

    LIST_FOREACH (tap, &taps.open, link)
        flush(tap);
    if (taps.worker)
        channel_send(taps.worker, &sync.base, NULL, 0);
}

struct tap *tap_new(uint64_t turn, const struct http_message *request, const char *path,
                    struct sent *sent)
{
    const char *encoding = http_header(request, "content-encoding");

    if (!taps.worker)
        return NULL;
    struct tap *tap = xcalloc(1, sizeof(*tap));
    *tap = (struct tap){.turn = turn,
                        .api = tap_api(request->method, path),
                        .path = xstrndup(path, KIB),
                        .request_encoding = xstrndup(encoding ? encoding : "", KIB),
                        .sent = sent,
                        .due = evtimer_new(taps.base, on_due, tap),
                        .request = BUF(SIZE_MAX),
                        .reply = BUF(SIZE_MAX)};
    if (!tap->due)
        die("out of memory");
    LIST_INSERT_HEAD(&taps.open, tap, link);
    return tap;
}

static void hold(struct tap *tap, struct buf *held, const void *bytes, size_t length)
{
    if (held->length > MAX_HELD)
        flush(tap);
    if (!buf_add(held, bytes, length))
        die("out of memory");
    flush_soon(tap);
}

static void stamp_request(struct tap *tap)
{
    tap->request_ns = clock_wall_ns();
    tap->is_private = taps.is_private;
}

void tap_take_request(struct tap *tap, struct buf *gathered)
{
    stamp_request(tap);
    tap->request = *gathered;
    tap->request.limit = SIZE_MAX;
    *gathered = BUF(0);
    tap_end_request(tap);
}

void tap_add_request(struct tap *tap, const void *bytes, size_t length)
{
    stamp_request(tap);
    hold(tap, &tap->request, bytes, length);
}

void tap_end_request(struct tap *tap)
{
    if (!tap || tap->request_ended)
        return;
    tap->request_ended = true;
    flush_soon(tap);
}

void tap_begin_reply(struct tap *tap, int status, const char *encoding)
{
    if (!tap)
        return;
    tap->status = status;
    tap->reply_encoding = xstrndup(encoding ? encoding : "", KIB);
}

void tap_add_reply(struct tap *tap, const void *bytes, size_t length)
{
    if (!tap)
        return;
    tap->reply_ns = clock_wall_ns();
    hold(tap, &tap->reply, bytes, length);
}

void tap_end(struct tap *tap, const char *error)
{
    Portero__Overheard heard = PORTERO__OVERHEARD__INIT;

    if (!tap)
        return;
    flush(tap);
    heard.problem = tap->overran ? "turns came faster than they could be read" : (char *)error;
    tell(tap, STEP(END), &heard);
    LIST_REMOVE(tap, link);
    event_free(tap->due);
    free(tap->path);
    free(tap->request_encoding);
    free(tap->reply_encoding);
    free(tap);
}

size_t tap_memory(const struct tap *tap)
{
    return tap ? tap->request.capacity + tap->reply.capacity : 0;
}
