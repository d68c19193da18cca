/* Queries from portero-console, which is not trusted: each needs the token, and only then gets a
 * process to answer it. */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "proto/channel.h"
#include "tools/console/approvers.h"
#include "tools/console/server.h"

enum {
    MAX_JOBS = 16,                     /* further queries wait their turn */
    FIRST_FREE_FD = SERVE_PEER_FD + 3, /* of a job, after its socket and those of the site */
};

struct job {
    uint64_t id;
    pid_t pid;
    struct channel *channel;
};

static struct {
    struct event_base *base;
    const struct site *site;
    struct channel *console;
    size_t running;
} jobs;

static void reply(uint64_t id, uint32_t status, ProtobufCBinaryData json, bool is_download)
{
    Portero__ConsoleAnswer answer = PORTERO__CONSOLE_ANSWER__INIT;

    answer.id = id;
    answer.status = status;
    answer.json = json;
    answer.is_download = is_download;
    channel_send(jobs.console, &answer.base, NULL, 0);
}

static void reply_error(uint64_t id, enum status status, const char *why)
{
    AUTO_BUF struct buf json = BUF(16 * KIB);

    answer_error(&json, status, "%s", why);
    reply(id, status, (ProtobufCBinaryData){json.length, json.data}, false);
}

/* Returns its wait status. */
static int job_end(struct job *job)
{
    int status = 0;

    kill(job->pid, SIGKILL);
    waitpid(job->pid, &status, 0);
    channel_free(job->channel);
    free(job);
    jobs.running--;
    channel_pause(jobs.console, false);
    return status;
}

static void on_job_answer(void *owner, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__ConsoleAnswer *answer = message;
    struct job *job = owner;

    reply(job->id, answer->status, answer->json, answer->is_download);
    job_end(job);
}

static void on_job_lost(void *owner, const char *problem UNUSED)
{
    uint64_t id = ((struct job *)owner)->id;
    int status = job_end(owner);

    reply_error(id, STATUS_FAULT,
                WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM
                    ? "answering took too long; ask for less"
                    : "the process that was answering failed; try `portero verify`");
}

static _Noreturn void job_run(const Portero__ConsoleQuery *query, const Portero__Approver *approver,
                              int socket)
{
    struct site site = *jobs.site;
    int state = fcntl(site.state, F_DUPFD, FIRST_FREE_FD);
    int changes = site.changes < 0 ? -1 : fcntl(site.changes, F_DUPFD, FIRST_FREE_FD);

    if (dup2(socket, SERVE_PEER_FD) < 0 || (site.state = dup2(state, SERVE_PEER_FD + 1)) < 0 ||
        (site.changes >= 0 && (site.changes = dup2(changes, SERVE_PEER_FD + 2)) < 0) ||
        close_range(FIRST_FREE_FD - (site.changes < 0), ~0U, 0) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        die("cannot set up a process for a query: %s", strerror(errno));
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    signal(SIGHUP, SIG_DFL);
    site.approver = approver;
    api_answer(&site, query, SERVE_PEER_FD);
    _exit(0);
}

static void job_start(const Portero__ConsoleQuery *query, const Portero__Approver *approver)
{
    static const struct channel_type type = {
        .incoming = &portero__console_answer__descriptor,
        .max_size = SERVE_MAX_ANSWER + KIB,
        .on_message = on_job_answer,
        .on_close = on_job_lost,
    };
    int pair[2] = {-1, -1};
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ? -1 : fork();

    if (pid == 0)
        job_run(query, approver, pair[1]);
    close_fd(&pair[1]);
    if (pid < 0) {
        close_fd(&pair[0]);
        reply_error(query->id, STATUS_FAULT, "the host is out of processes or descriptors");
        return;
    }
    struct job *job = xcalloc(1, sizeof(*job));
    *job = (struct job){query->id, pid, channel_new(jobs.base, pair[0], &type, job)};
    channel_pause(jobs.console, ++jobs.running >= MAX_JOBS);
}

static void on_query(void *owner UNUSED, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__ConsoleQuery *query = message;
    AUTO_MESSAGE Portero__Approver *approver = approver_find(jobs.site->state, query->token);

    if (query->kind == ASKS(HEALTH))
        health_answer(jobs.base, jobs.site, jobs.console, query->id);
    else if (approver || token_matches(jobs.site->state, query->token))
        job_start(query, approver);
    else
        reply_error(query->id, STATUS_NO_TOKEN,
                    "this needs `Authorization: Bearer TOKEN`, with the content of the file "
                    "`token` in the state folder, or one from `portero token add`");
}

static void on_console_lost(void *owner UNUSED, const char *problem UNUSED)
{
    event_base_loopbreak(jobs.base);
}

void jobs_start(struct event_base *base, const struct site *site, int console_socket)
{
    static const struct channel_type type = {
        .incoming = &portero__console_query__descriptor,
        .max_size = SERVE_MAX_QUERY,
        .pause_at = 16 * MIB,
        .on_message = on_query,
        .on_close = on_console_lost,
    };

    jobs.base = base;
    jobs.site = site;
    jobs.console = channel_new(base, console_socket, &type, NULL);
}
