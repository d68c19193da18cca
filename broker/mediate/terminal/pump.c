#include "broker/mediate/terminal/pump.h"

#include "proto/io.h"

enum {
    STEP = 64 * 1024
};

struct pump {
    struct event *event; /* NULL once it has ended */
    struct pump_owner owner;
    int from, to;
    bool owns_to;
    struct buf held;
    size_t written;
};

static void on_ready(int fd, short what, void *argument);

static void release(struct pump *pump)
{
    if (pump->event)
        event_free(take_pointer(&pump->event));
    close_fd(&pump->from);
    if (pump->owns_to)
        close_fd(&pump->to);
    buf_free(&pump->held);
}

static void await(struct pump *pump, int fd, short what)
{
    if (pump->event)
        event_free(pump->event);
    pump->event = run_watch(fd, what, on_ready, pump, 0);
}

/* Each returns false once its side has closed. */
static bool fill(struct pump *pump)
{
    buf_truncate(&pump->held, pump->written = 0);
    uint8_t *room = pump->from < 0 ? NULL : buf_reserve(&pump->held, STEP);
    ssize_t count = room ? read(pump->from, room, STEP) : 0;

    if (count <= 0)
        return count < 0 && errno == EAGAIN;
    buf_commit(&pump->held, (size_t)count);
    pump->owner.on_bytes(pump->owner.context, room, (size_t)count);
    return true;
}

static bool drain(struct pump *pump)
{
    size_t left = pump->held.length - pump->written;
    ssize_t count = left ? write(pump->to, pump->held.data + pump->written, left) : 0;

    if (count < 0)
        return errno == EAGAIN;
    pump->written += (size_t)count;
    return pump->from >= 0 || pump->written < pump->held.length;
}

static void on_ready(int fd UNUSED, short what UNUSED, void *argument)
{
    struct pump *pump = argument;

    if ((pump->written == pump->held.length && !fill(pump)) || !drain(pump)) {
        release(pump);
        if (pump->owner.on_end)
            pump->owner.on_end(pump->owner.context);
    } else if (pump->written < pump->held.length) {
        await(pump, pump->to, EV_WRITE);
    } else {
        await(pump, pump->from, EV_READ);
    }
}

static struct pump *pump_new(int from, int to)
{
    struct pump *pump = xcalloc(1, sizeof(*pump));

    *pump = (struct pump){.from = from, .to = to, .held = BUF(STEP)};
    if ((from >= 0 && set_nonblocking(from) < 0) || set_nonblocking(to) < 0)
        die("cannot watch a pipe: %s", strerror(errno));
    return pump;
}

struct pump *pump_pipe(int from, int to, struct pump_owner owner)
{
    struct pump *pump = pump_new(from, to);

    pump->owner = owner;
    await(pump, from, EV_READ);
    return pump;
}

struct pump *pump_bytes(struct buf *bytes, int to)
{
    struct pump *pump = pump_new(-1, to);

    pump->owns_to = true;
    pump->held = *bytes;
    *bytes = BUF(bytes->limit);
    on_ready(to, EV_WRITE, pump);
    return pump;
}

bool pump_is_running(const struct pump *pump)
{
    return pump && pump->event;
}

void pump_free(struct pump *pump)
{
    if (pump)
        release(pump);
    free(pump);
}
