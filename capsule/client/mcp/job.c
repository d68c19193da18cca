/* A job's standard output is a pipe to the loop. It writes a line for each thing that happens on
 * the way, which starts with a letter, and then its response. */
#include "capsule/client/mcp/job.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "proto/io.h"

enum {
    TAG_WAITING = 'w',
    TAG_PROGRESS = 'p', /* followed by the server's JSON */
};

/* The loop tells the client of a job that ended this way. */
static void send_to_loop(const struct buf *line)
{
    if (line->failed || write_all(STDOUT_FILENO, line->data, line->length) < 0)
        _exit(1);
}

static void announce_waiting(portero_call *call, void *context UNUSED)
{
    AUTO_BUF struct buf line = BUF(KIB);

    complain("%s is waiting for a person's approval (%s)", call->tool, call->rule);
    buf_format(&line, "%c\n", TAG_WAITING);
    send_to_loop(&line);
}

static void announce_progress(ProtobufCBinaryData json)
{
    AUTO_JSON json_t *report = rpc_parse((const char *)json.data, json.len);
    AUTO_BUF struct buf line = BUF(MAX_RESPONSE);

    if (!rpc_is_number(json_object_get(report, "progress")))
        return;
    buf_add_byte(&line, TAG_PROGRESS);
    rpc_add_line(&line, report);
    send_to_loop(&line);
}

static _Noreturn void work(const struct job *job, const char *request)
{
    struct mcp_hooks hooks = {announce_waiting, job->progress_token ? announce_progress : NULL};
    json_t *response = mcp_answer(rpc_parse(request, strlen(request)), &hooks);
    struct buf line = BUF(MAX_RESPONSE);

    if (response)
        rpc_add_line(&line, response);
    send_to_loop(&line);
    _exit(0);
}

int job_start(struct job *job, const char *request)
{
    pid_t parent = getpid();
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    pid_t child = fork();
    if (child < 0)
        return -1;
    if (child == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
            dup2(theirs, STDOUT_FILENO) < 0 || close_range(3, ~0U, 0) < 0)
            _exit(1);
        work(job, request);
    }
    job->pid = child;
    job->pipe = take_fd(&ours);
    job->unread = BUF(MAX_RESPONSE);
    job->progress = -INFINITY;
    return 0;
}

/* Takes `params`. MCP wants each value to be greater than the last, so any other is left out. */
static void add_progress(struct job *job, json_t *params, struct buf *out)
{
    AUTO_JSON json_t *message = json_pack("{ss ss so}", "jsonrpc", "2.0", "method",
                                          "notifications/progress", "params", params);
    double progress = rpc_number(json_object_get(params, "progress"));

    if (!message || progress <= job->progress)
        return;
    job->progress = progress;
    json_object_set(params, "progressToken", job->progress_token);
    rpc_add_line(out, message);
}

/* The server's values go on from those of the reminders. */
static void relay_progress(struct job *job, const char *json, size_t length, struct buf *out)
{
    static const char *const counts[] = {"progress", "total"};
    json_t *params = rpc_parse(json, length);

    for (size_t i = 0; i < COUNT(counts) && job->reminders; i++) {
        const json_t *count = json_object_get(params, counts[i]);
        if (rpc_is_number(count))
            json_object_set_new(params, counts[i], json_real(rpc_number(count) + job->reminders));
    }
    job->server_reports = true;
    add_progress(job, params, out);
}

void job_remind(struct job *job, struct buf *out)
{
    if (!job->waiting || !job->progress_token || job->server_reports ||
        clock_steady_ms() < job->next_reminder_ms)
        return;
    job->next_reminder_ms = clock_steady_ms() + PROGRESS_EVERY_MS;
    add_progress(job,
                 json_pack("{si ss}", "progress", ++job->reminders, "message",
                           "Waiting for a person's approval"),
                 out);
}

bool job_read(struct job *job, struct buf *out)
{
    uint8_t chunk[CLIENT_CHUNK];
    ssize_t got = client_read(job->pipe, chunk, sizeof(chunk));

    if (got <= 0)
        return false;
    buf_add(&job->unread, chunk, (size_t)got);

    const char *text = buf_text(&job->unread), *line = text;
    for (const char *end; *line != '{' && (end = strchr(line, '\n')); line = end + 1) {
        job->waiting |= *line == TAG_WAITING;
        if (*line == TAG_PROGRESS)
            relay_progress(job, line + 1, (size_t)(end - line - 1), out);
    }
    if (line > text)
        buf_consume(&job->unread, (size_t)(line - text));
    return true;
}

bool job_end(struct job *job, bool kill_it)
{
    int status = -1;

    if (kill_it)
        kill(job->pid, SIGKILL);
    close_fd(&job->pipe);
    waitpid(job->pid, &status, 0);
    return status == 0 && !job->unread.failed;
}
