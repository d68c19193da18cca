#include "tools/run/events.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "broker/query/live.h"
#include "proto/io.h"
#include "proto/json_values.h"
#include "proto/outcome.h"
#include "tools/output.h"
#include "tools/run/relay.h"

enum {
    READER_PATIENCE_MS = 1000
};

/* No event follows one that failed, as that may have left half a line. */
bool events_write(struct events *events, const char *json)
{
    AUTO_FREE char *line = xformat("%s\n", json);

    if (events->fd < 0 || events->error ||
        (write_all(events->fd, line, strlen(line)) == 0 && output_check_close(events->fd) == 0) ||
        relay_reader_left(errno))
        return true;
    events->error = errno;
    return false;
}

static struct buf begin(const char *name)
{
    struct buf line = BUF(SIZE_MAX);

    json_begin_object(&line, NULL);
    json_add_text(&line, "event", name);
    return line;
}

static bool end(struct events *events, struct buf *line)
{
    json_end_object(line);
    if (line->failed)
        die("out of memory");
    return events_write(events, buf_text(line));
}

static void add_unless_empty(struct buf *line, const char *name, const char *text)
{
    if (text && *text)
        json_add_text(line, name, text);
}

bool events_approval(struct events *events, const Portero__Question *question)
{
    AUTO_BUF struct buf line = begin("approval");

    question_json_members(&line, question);
    return end(events, &line);
}

bool events_answer(struct events *events, const Portero__Answered *answered)
{
    AUTO_BUF struct buf line = begin("answer");

    json_add_text(&line, "id", answered->id);
    json_add_text(&line, "run", events->run);
    json_add_text(&line, "outcome", outcome_name(answered->outcome));
    add_unless_empty(&line, "approver", answered->approver);
    add_unless_empty(&line, "reason", answered->reason);
    return end(events, &line);
}

/* Most of a pipe is kept for the other events. A socket is only called writable while it is mostly
 * empty; and a reader that has left holds nothing up. */
static bool has_room(int fd)
{
    struct pollfd watched = {.fd = fd, .events = POLLOUT};
    int size = fcntl(fd, F_GETPIPE_SZ), unread;

    if (poll(&watched, 1, 0) <= 0)
        return false;
    return size < 0 || watched.revents & POLLERR || ioctl(fd, FIONREAD, &unread) < 0 ||
           unread < size / 4;
}

/* An agent can cause any number of refusals, and a caller may read no event until the run has
 * ended. So a reader that has stopped misses refusals, where other events would wait for it. */
bool events_refusal(struct events *events, const Portero__Note *note)
{
    if (events->fd < 0)
        return true;
    int64_t deadline = clock_steady_ms() + (events->stalled ? 0 : READER_PATIENCE_MS);
    while ((events->stalled = !has_room(events->fd))) {
        if (clock_steady_ms() >= deadline)
            return true;
        usleep(1000);
    }
    AUTO_BUF struct buf line = begin("refusal");

    json_add_text(&line, "run", events->run);
    if (note->seq)
        json_add_uint(&line, "seq", note->seq);
    json_add_text(&line, "tool", note->tool);
    json_add_text(&line, "arg", note->arg);
    json_add_text(&line, "outcome", outcome_name(note->outcome));
    json_add_text(&line, "rule", note->rule);
    add_unless_empty(&line, "path", note->path);
    add_unless_empty(&line, "exe", note->exe);
    add_unless_empty(&line, "advice", note->advice);
    return end(events, &line);
}

bool events_exit(struct events *events, int status, const char *error, uint64_t refusals)
{
    AUTO_BUF struct buf line = begin("exit");

    add_unless_empty(&line, "run", events->run);
    add_unless_empty(&line, "error", error);
    json_add_int(&line, "status", status);
    if (refusals)
        json_add_uint(&line, "refusals", refusals);
    return end(events, &line);
}
