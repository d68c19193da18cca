/* The bound on what all connections together make the proxy hold. Each session's buffers are
 * counted after each of its steps. When memory runs short, less is read at a time; at the limit,
 * the session that holds the most is cut. No session waits for another's memory, so none can stall
 * the rest. */
#include "broker/workers/proxy/session.h"

enum {
    SHORT_FROM = 64 * 1024 * 1024,
    LIMIT = 224 * 1024 * 1024,
    SHORT_WINDOW = 8 * 1024,
    BUSY_CAPACITY = 4 * STREAM_WINDOW, /* the largest empty buffer that a waiting session keeps */
};

bool memory_is_short(const struct proxy *proxy)
{
    return proxy->memory > SHORT_FROM;
}

size_t memory_window(const struct session *session)
{
    return memory_is_short(session->proxy) ? SHORT_WINDOW : STREAM_WINDOW;
}

static void recount(struct session *session)
{
    const struct exchange *exchange = &session->exchange;
    const struct upstream *upstream = session->upstream;
    size_t bytes = stream_memory(&session->client) + exchange->request.head.capacity +
                   exchange->reply.head.capacity + exchange->head.capacity +
                   exchange->body.capacity + exchange->leaks.window.capacity +
                   exchange->page.text.capacity + exchange->carried.start.capacity +
                   tap_memory(exchange->tap);

    if (exchange->target)
        bytes += 2 * strlen(exchange->target); /* once more in `url` */
    if (exchange->inbound)
        bytes += inbound_memory(exchange->inbound);
    if (upstream)
        bytes += stream_memory(&upstream->stream) + upstream->proxy_reply.head.capacity;
    session->proxy->memory = session->proxy->memory - session->memory + bytes;
    session->memory = bytes;
}

void memory_trim(struct session *session)
{
    size_t keep = memory_is_short(session->proxy) ? 0 : BUSY_CAPACITY;

    stream_trim(&session->client, keep);
    if (session->upstream)
        stream_trim(&session->upstream->stream, keep);
    recount(session);
}

/* Trims every session on the way, which may be enough. */
static struct session *find_largest(struct session *current)
{
    struct session *largest = current;

    memory_trim(current);
    for (size_t slot = 0; slot < MAX_SESSIONS; slot++) {
        struct session *session = current->proxy->sessions[slot];

        if (!session)
            continue;
        memory_trim(session);
        if (session->memory > largest->memory)
            largest = session;
    }
    return largest;
}

void memory_count(struct session *session)
{
    struct proxy *proxy = session->proxy;

    recount(session);
    while (proxy->memory > LIMIT && session->phase != PHASE_CLOSED) {
        struct session *largest = find_largest(session);

        if (proxy->memory <= LIMIT)
            return;
        if (!proxy->has_cut_for_memory)
            complain("the run's connections hold %zu MiB in the proxy, which is its limit, so the "
                     "largest are cut; open fewer at once",
                     LIMIT / MIB);
        proxy->has_cut_for_memory = true;
        session_cut(largest, "the proxy was at its limit on memory, and this held the most");
        if (largest != session)
            session_advance(largest);
    }
}
