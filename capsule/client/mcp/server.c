/* The loop of `portero mcp`. It waits for neither the broker nor the client, so a cancellation or a
 * ping is read whatever else is going on. Only this loop writes to standard output. */
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/queue.h>

#include "capsule/client/mcp/job.h"
#include "proto/io.h"
#include "proto/json.h"

enum {
    MAX_JOBS = 256,
    MAX_BUSY_JOBS = 16, /* those that are not waiting for a person */
    MAX_QUEUED = 16384,
    MAX_QUEUED_BYTES = 64 * 1024 * 1024,
    /* Of output that the client has yet to read. Past the first, jobs are held back. */
    PAUSE_AT_BYTES = 1024 * 1024,
    MAX_UNSENT = 2 * MAX_RESPONSE,
};

/* Only 2025-03-26 has batches. Their requests run in order, and are answered together. */
struct batch {
    struct buf answers;
    size_t open; /* its unanswered requests, and one more while it is being read */
    bool running;
};

struct request {
    TAILQ_ENTRY(request) link; /* while it is queued */
    char *text;
    json_t *id;
    struct batch *batch; /* or NULL */
    struct job job;
};

struct server {
    struct lines input;
    bool input_ended;
    struct buf output;
    size_t sent; /* of `output` */

    TAILQ_HEAD(, request) queue;
    size_t queued, queued_bytes;
    struct request *running[MAX_JOBS];
    size_t running_count;
};

/* `line` is one response, with its line feed. */
static void answer_with_line(struct server *server, struct batch *batch, const struct buf *line)
{
    if (batch && line->length)
        json_add_raw(&batch->answers, NULL, line->data, line->length - 1);
    else
        buf_add(&server->output, line->data, line->length);
}

static void answer(struct server *server, struct batch *batch, json_t *taken)
{
    AUTO_BUF struct buf line = BUF(MAX_RESPONSE);

    if (taken)
        rpc_add_line(&line, taken);
    json_decref(taken);
    answer_with_line(server, batch, &line);
}

static void batch_release(struct server *server, struct batch *batch)
{
    if (!batch || --batch->open)
        return;
    json_end_array(&batch->answers);
    if (!buf_add_byte(&batch->answers, '\n'))
        answer(server, NULL, rpc_error(NULL, RPC_INTERNAL_ERROR, "the answers are over 128 MiB"));
    else if (!equal(buf_text(&batch->answers), "[]\n"))
        answer_with_line(server, NULL, &batch->answers);
    buf_free(&batch->answers);
    free(batch);
}

static void request_free(struct server *server, struct request *request)
{
    batch_release(server, request->batch);
    buf_free(&request->job.unread);
    json_decref(request->job.progress_token);
    json_decref(request->id);
    free(request->text);
    free(request);
}

static void enqueue(struct server *server, struct batch *batch, json_t *message)
{
    json_t *id = json_object_get(message, "id");
    json_t *meta = json_object_get(json_object_get(message, "params"), "_meta");
    AUTO_FREE char *text = rpc_dump(message, JSON_COMPACT);

    if (server->queued == MAX_QUEUED || server->queued_bytes + strlen(text) > MAX_QUEUED_BYTES) {
        answer(server, batch,
               rpc_error(id, RPC_INTERNAL_ERROR,
                         "too many requests wait already: at most 16,384, and 64 MiB in all; send "
                         "this one again once some are answered"));
        return;
    }
    struct request *request = xcalloc(1, sizeof(*request));
    *request = (struct request){
        .text = take_pointer(&text),
        .id = json_incref(id),
        .batch = batch,
        .job.progress_token = json_incref(json_object_get(meta, "progressToken")),
    };
    TAILQ_INSERT_TAIL(&server->queue, request, link);
    server->queued++;
    server->queued_bytes += strlen(request->text);
    if (batch)
        batch->open++;
}

static void dequeue(struct server *server, struct request *request)
{
    TAILQ_REMOVE(&server->queue, request, link);
    server->queued--;
    server->queued_bytes -= strlen(request->text);
}

static void end_running(struct server *server, size_t index, bool cancelled)
{
    struct request *request = server->running[index];
    bool whole = job_end(&request->job, cancelled);

    if (!cancelled && whole)
        answer_with_line(server, request->batch, &request->job.unread);
    else if (!cancelled)
        answer(server, request->batch,
               rpc_error(request->id, RPC_INTERNAL_ERROR, "the call ended without a result"));
    if (request->batch)
        request->batch->running = false;
    server->running[index] = server->running[--server->running_count];
    request_free(server, request);
}

static void cancel(struct server *server, const json_t *id)
{
    for (size_t i = server->running_count; i-- > 0;)
        if (json_equal(id, server->running[i]->id))
            end_running(server, i, true);
    for (struct request *request = TAILQ_FIRST(&server->queue), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        if (json_equal(id, request->id)) {
            dequeue(server, request);
            request_free(server, request);
        }
    }
}

static bool is_congested(const struct server *server)
{
    return server->output.length - server->sent > PAUSE_AT_BYTES;
}

static bool has_room(const struct server *server)
{
    size_t busy = 0;

    for (size_t i = 0; i < server->running_count; i++)
        busy += !server->running[i]->job.waiting;
    return busy < MAX_BUSY_JOBS && server->running_count < MAX_JOBS && !is_congested(server);
}

static void start_queued(struct server *server)
{
    struct request *next = TAILQ_FIRST(&server->queue);

    for (struct request *request; (request = next) && has_room(server);) {
        next = TAILQ_NEXT(request, link);
        if (request->batch && request->batch->running)
            continue;
        dequeue(server, request);
        if (job_start(&request->job, request->text) < 0) {
            answer(server, request->batch,
                   rpc_error(request->id, RPC_INTERNAL_ERROR, strerror(errno)));
            request_free(server, request);
            continue;
        }
        free(take_pointer(&request->text));
        if (request->batch)
            request->batch->running = true;
        server->running[server->running_count++] = request;
    }
}

static void take_message(struct server *server, struct batch *batch, json_t *message)
{
    const char *method = rpc_member(message, "method");

    if (equal(method, "notifications/cancelled"))
        cancel(server, json_object_get(json_object_get(message, "params"), "requestId"));
    else if (starts_with(method, "tools/") && json_object_get(message, "id"))
        enqueue(server, batch, message);
    else
        answer(server, batch, mcp_answer(message, &(struct mcp_hooks){0}));
}

static void take_line(struct server *server, const char *line, size_t length)
{
    AUTO_JSON json_t *message = rpc_parse(line, length);

    if (json_array_size(message)) {
        struct batch *batch = xcalloc(1, sizeof(*batch));
        *batch = (struct batch){.answers = BUF(MAX_RESPONSE), .open = 1};
        json_begin_array(&batch->answers, NULL);
        for (size_t i = 0; i < json_array_size(message); i++)
            take_message(server, batch, json_array_get(message, i));
        batch_release(server, batch);
    } else if (message) {
        take_message(server, NULL, message);
    } else if (strspn(line, " \t\r") < length) {
        answer(server, NULL, rpc_error(NULL, RPC_PARSE_ERROR, "the line is not valid JSON"));
    }
}

static void read_client(struct server *server)
{
    const char *line;
    size_t length;

    server->input_ended = !lines_fill(&server->input, STDIN_FILENO);
    for (enum line got; (got = lines_next(&server->input, &line, &length)) != LINE_NONE;) {
        if (got == LINE_READY)
            take_line(server, line, length);
        else
            answer(server, NULL,
                   rpc_error(NULL, RPC_INVALID_REQUEST, "a message may be 16 MiB at most"));
    }
}

/* No more than a writable pipe takes at once: other processes may share this descriptor, so it is
 * not made non-blocking. The jobs die with this process. */
static void write_client(struct server *server)
{
    size_t left = server->output.length - server->sent, count = left < PIPE_BUF ? left : PIPE_BUF;

    if (write_all(STDOUT_FILENO, server->output.data + server->sent, count) < 0) {
        complain("cannot write the output: %s", strerror(errno));
        _exit(1);
    }
    server->sent += count;
    if (server->sent >= server->output.length / 2) {
        buf_consume(&server->output, server->sent);
        server->sent = 0;
    }
}

static void turn(struct server *server)
{
    struct pollfd watched[MAX_JOBS + 2];
    int timeout = -1;

    start_queued(server);
    for (size_t i = 0; i < server->running_count; i++) {
        struct job *job = &server->running[i]->job;
        job_remind(job, &server->output);
        watched[i + 2] = (struct pollfd){is_congested(server) ? -1 : job->pipe, POLLIN, 0};
        timeout = job->waiting ? PROGRESS_EVERY_MS : timeout;
    }
    watched[0] = (struct pollfd){server->input_ended ? -1 : STDIN_FILENO, POLLIN, 0};
    watched[1] = (struct pollfd){STDOUT_FILENO, server->output.length ? POLLOUT : 0, 0};
    if (poll(watched, server->running_count + 2, timeout) < 0 && errno != EINTR)
        die("cannot wait for the client: %s", strerror(errno));

    for (size_t i = server->running_count; i-- > 0;)
        if (watched[i + 2].revents && !is_congested(server) &&
            !job_read(&server->running[i]->job, &server->output))
            end_running(server, i, false);
    if (watched[0].revents)
        read_client(server);
    if (server->output.failed)
        die("the client has left 256 MiB of answers unread");
    if (watched[1].revents && !server->output.length)
        _exit(0); /* a client that is gone wants nothing more */
    if (watched[1].revents)
        write_client(server);
}

int mcp_serve(void)
{
    struct server server = {.input = LINES, .output = BUF(MAX_UNSENT)};

    TAILQ_INIT(&server.queue);
    signal(SIGCHLD, SIG_DFL);
    /* What was asked before the input ended is still answered, so that a pipeline works. */
    while (!server.input_ended || server.queued || server.running_count || server.output.length)
        turn(&server);
    buf_free(&server.input.unread);
    buf_free(&server.output);
    return 0;
}
