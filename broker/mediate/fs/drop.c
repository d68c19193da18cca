/* Writing into a drop box. A file descriptor could be reopened for reading, so the caller gets a
 * socket, and the broker does the writing. */
#include <sys/socket.h>

#include "broker/mediate/fs/fs.h"
#include "proto/io.h"

enum {
    MAX_DROPS = 256
};

struct drop {
    struct event *readable;
    int file;
    uint64_t bytes;
};

static size_t open_count;

/* A caller that does not get the byte takes that for a failure. The record says what was written.
 */
static void drop_end(struct call *call, int error)
{
    AUTO_FREE struct drop *drop = call->state;
    Portero__Result result = PORTERO__RESULT__INIT;

    if (close(drop->file) < 0 && !error)
        error = errno;
    wire_write(event_get_fd(drop->readable), &(uint8_t){(uint8_t)error}, 1, NULL, 0);
    result.bytes = drop->bytes;
    result.error = error ? strerror(error) : "";
    attempt_result(&call->attempt, &result);
    run_unwatch(drop->readable);
    open_count--;
    call_release(call);
}

static void on_readable(int socket, short what UNUSED, void *argument)
{
    struct call *call = argument;
    struct drop *drop = call->state;
    uint8_t block[64 * 1024];
    ssize_t got = read(socket, block, sizeof(block));

    if (got < 0 && errno == EAGAIN)
        return;
    if (got <= 0 || write_all(drop->file, block, (size_t)got) < 0)
        drop_end(call, got == 0 ? 0 : errno);
    else
        drop->bytes += (uint64_t)got;
}

static void on_cancel(struct call *call, enum cut why UNUSED)
{
    drop_end(call, EACCES);
}

void drop_begin(struct call *call, int file)
{
    Portero__Reply reply = PORTERO__REPLY__INIT;
    int ends[2];

    errno = EMFILE;
    if (open_count >= MAX_DROPS || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        call_fail(call, errno, "too many files are open in drop boxes");
        close(file);
        return;
    }
    struct drop *drop = call->state = xcalloc(1, sizeof(*drop));
    if (set_nonblocking(ends[0]) < 0)
        die("cannot watch a socket: %s", strerror(errno));
    drop->file = file;
    drop->readable = run_watch(ends[0], EV_READ | EV_PERSIST, on_readable, call, 0);
    open_count++;
    call->on_cancel = on_cancel;
    call_keep(call);
    reply.handle = PORTERO__REPLY__HANDLE__DROP;
    call_finish(call, &reply, &ends[1], 1);
    close(ends[1]);
}

static bool finish(void)
{
    return open_count > 0;
}

const struct part drop_part = {.finish = finish};
