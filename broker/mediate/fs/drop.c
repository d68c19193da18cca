#include "broker/mediate/fs/drop.h"

#include <sys/socket.h>

#include "broker/core/journal.h"
#include "proto/io.h"
#include "proto/wire.h"

enum {
    MAX_DROPS = 256
};

struct drop {
    LIST_ENTRY(drop) link;
    struct run *run;
    struct event *readable;
    int file;
    uint64_t seq, bytes;
};

struct drops {
    LIST_HEAD(, drop) open;
    size_t count;
};

static void drop_end(struct drop *drop, int error)
{
    Portero__Result result = PORTERO__RESULT__INIT;

    wire_write(event_get_fd(drop->readable), &(uint8_t){(uint8_t)error}, 1, NULL, 0);
    result.bytes = drop->bytes;
    result.error = error ? strerror(error) : "";
    journal_result(drop->run, drop->seq, &result);
    run_unwatch(drop->readable);
    close(drop->file);
    LIST_REMOVE(drop, link);
    drop->run->drops->count--;
    free(drop);
}

static void on_readable(int socket, short what UNUSED, void *argument)
{
    struct drop *drop = argument;
    uint8_t block[64 * 1024];
    ssize_t got = read(socket, block, sizeof(block));

    if (got < 0 && errno == EAGAIN)
        return;
    if (got <= 0 || write_all(drop->file, block, (size_t)got) < 0)
        drop_end(drop, got == 0 ? 0 : errno);
    else
        drop->bytes += (uint64_t)got;
}

void drop_begin(struct call *call, int file)
{
    struct run *run = call->attempt.run;
    Portero__Reply reply = PORTERO__REPLY__INIT;
    int ends[2];

    if (!run->drops)
        run->drops = xcalloc(1, sizeof(*run->drops));
    errno = EMFILE;
    if (run->drops->count >= MAX_DROPS ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        call_fail(call, errno, "too many files are open in drop boxes");
        close(file);
        return;
    }
    struct drop *drop = xcalloc(1, sizeof(*drop));
    if (set_nonblocking(ends[0]) < 0)
        die("cannot watch a socket: %s", strerror(errno));
    *drop = (struct drop){.run = run, .file = file, .seq = call->attempt.seq};
    drop->readable = run_watch(run, ends[0], EV_READ | EV_PERSIST, on_readable, drop, 0);
    LIST_INSERT_HEAD(&run->drops->open, drop, link);
    run->drops->count++;
    reply.handle = PORTERO__REPLY__HANDLE__DROP;
    call_finish(call, &reply, &ends[1], 1);
    close(ends[1]);
}

static void cut(struct run *run, enum cut why UNUSED)
{
    while (run->drops && run->drops->count &&
           (run->state.all_revoked || tool_listed(&run->state.revoked, "fs.write")))
        drop_end(LIST_FIRST(&run->drops->open), EACCES);
    run_cut_done(run);
}

static bool finish(struct run *run)
{
    return run->drops && run->drops->count;
}

const struct part drop_part = {.cut = cut, .finish = finish};
