/* The client's side of the operator socket. It trusts the state folder, and no broker's speed. */
#include "broker/query/live.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>

#include "broker/query/remote.h"
#include "broker/shared/operator_address.h"
#include "proto/path.h"
#include "proto/wire.h"

enum {
    LIST_PATIENCE_MS = 2000,
    ORDER_PATIENCE_MS = 10000,
    ASKED_AT_ONCE = 128,
    MAX_COMMAND = 250 * 1024,
};

static bool question_may_be_of(const char *id, const char *run)
{
    return strlen(id) == QUESTION_ID_LENGTH && starts_with(id, question_run_part(run));
}

static int open_live(const char *state_path)
{
    AUTO_FREE char *path = path_join(state_path, OPERATOR_FOLDER);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* EAGAIN means that the broker lives but takes no calls; ECONNREFUSED that it was killed. */
static int dial(int live, const char *run)
{
    AUTO_FREE char *name = operator_socket_name(run);
    struct sockaddr_un address;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || operator_address(&address, live, name) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return -1;
    return take_fd(&fd);
}

static void list_sockets(int live, struct list *runs)
{
    int fd = live < 0 ? -1 : openat(live, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);

    if (!folder) {
        close_fd(&fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && ends_with(entry->d_name, OPERATOR_SUFFIX))
            list_take(runs,
                      xstrndup(entry->d_name, strlen(entry->d_name) - strlen(OPERATOR_SUFFIX)));
    closedir(folder);
}

void operator_live_runs(const char *state_path, struct list *runs)
{
    if (remote_in_use()) {
        remote_live_runs(runs);
        return;
    }
    AUTO_CLOSE int live = open_live(state_path);
    AUTO_LIST struct list names = {0};

    list_sockets(live, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_CLOSE int fd = dial(live, names.items[i]);
        if (fd >= 0 || errno == EAGAIN)
            list_add(runs, names.items[i]);
    }
}

/* Returns the socket on which the reply will come. ENOENT if the run is not live. */
static int send_request(const struct operator_client *client, int live, const char *run,
                        Portero__OperatorRequest *request)
{
    AUTO_CLOSE int fd = dial(live, run);

    if (fd < 0 && errno == ECONNREFUSED) {
        AUTO_FREE char *stale = operator_socket_name(run);
        unlinkat(live, stale, 0);
        errno = ENOENT;
    }
    request->version = OPERATOR_VERSION;
    request->on_behalf_of = client->on_behalf_of;
    request->via = (char *)(client->via ? client->via : "");
    if (fd < 0 || wire_send(fd, &request->base, &live, 1) < 0) {
        if (errno == EPIPE || errno == ECONNRESET)
            errno = ENOENT;
        return -1;
    }
    return take_fd(&fd);
}

/* ENOENT if the run ended meanwhile. A long reply gets more time as long as it keeps coming. */
static Portero__OperatorReply *await_reply(int fd, int64_t deadline, struct wire_fds *fds)
{
    struct wire_reader reader = {.type = &portero__operator_reply__descriptor,
                                 .max_size = OPERATOR_MAX_REPLY,
                                 .max_fds = fds != NULL};
    Portero__OperatorReply *reply = NULL;
    enum wire_status status;

    while ((status = wire_read(&reader, fd, &reply, fds)) == WIRE_AGAIN) {
        int64_t left = reader.header_length ? LIST_PATIENCE_MS : deadline - clock_steady_ms();
        if (left <= 0 || poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)left) == 0)
            break;
    }
    wire_reader_free(&reader);
    errno = status == WIRE_AGAIN ? ETIMEDOUT : status == WIRE_CLOSED ? ENOENT : EPROTO;
    return reply;
}

/* Asks all first and then listens, so that silent runs cost one wait between them. */
static void ask_runs(const struct operator_client *client, int live, char *const *runs,
                     size_t count, Portero__OperatorRequest *request, struct questions *questions)
{
    int sockets[ASKED_AT_ONCE];

    for (size_t i = 0; i < count; i++)
        if ((sockets[i] = send_request(client, live, runs[i], request)) < 0 && errno != ENOENT)
            list_add(&questions->silent, runs[i]);

    int64_t deadline =
        clock_steady_ms() + (*request->list->id ? ORDER_PATIENCE_MS : LIST_PATIENCE_MS);
    for (size_t i = 0; i < count; i++) {
        AUTO_CLOSE int fd = sockets[i];
        if (fd < 0)
            continue;
        Portero__OperatorReply *reply = await_reply(fd, deadline, NULL);
        if (reply ? reply->code != 0 : errno != ENOENT)
            list_add(&questions->silent, runs[i]);
        if (!reply)
            continue;
        *APPEND(questions->replies, questions->reply_count) = reply;
        for (size_t at = 0; at < reply->n_questions; at++)
            *APPEND(questions->items, questions->count) = reply->questions[at];
    }
}

static int by_age(const void *left, const void *right)
{
    const Portero__Question *a = *(void *const *)left, *b = *(void *const *)right;
    return a->seq < b->seq ? -1 : a->seq > b->seq;
}

void operator_list(const struct operator_client *client, const char *id, bool brief,
                   struct questions *questions)
{
    Portero__OperatorRequest request = PORTERO__OPERATOR_REQUEST__INIT;
    Portero__OperatorRequest__List list = PORTERO__OPERATOR_REQUEST__LIST__INIT;
    AUTO_LIST struct list all = {0}, runs = {0};

    *questions = (struct questions){0};
    list.id = (char *)(id ? id : "");
    list.brief = brief;
    request.body_case = PORTERO__OPERATOR_REQUEST__BODY_LIST;
    request.list = &list;
    if (remote_in_use()) {
        remote_questions(&request, questions);
        return;
    }

    AUTO_CLOSE int live = open_live(client->state_path);
    list_sockets(live, &all);
    for (size_t i = 0; i < all.count; i++)
        if (!id || question_may_be_of(id, all.items[i]))
            list_add(&runs, all.items[i]);
    for (size_t at = 0; at < runs.count; at += ASKED_AT_ONCE) {
        size_t left = runs.count - at;
        ask_runs(client, live, runs.items + at, left < ASKED_AT_ONCE ? left : ASKED_AT_ONCE,
                 &request, questions);
    }
    if (questions->count)
        qsort(questions->items, questions->count, sizeof(*questions->items), by_age);
}

void questions_free(struct questions *questions)
{
    for (size_t i = 0; i < questions->reply_count; i++)
        wire_free(&questions->replies[i]);
    free(questions->replies);
    free(questions->items);
    list_free(&questions->silent);
    *questions = (struct questions){0};
}

/* Unlike fail_errno(), this sets the code and leaves the text alone. */
#define fail_as(fault, cause, ...) ((void)fail((fault), __VA_ARGS__), (fault)->code = (cause), -1)

static int fail_to_reach(const char *run, int cause, struct fault *fault)
{
    if (cause == ENOENT)
        return fail_as(fault, ENOENT, "there is no live run %s; `portero runs` lists them", run);
    if (cause == ETIMEDOUT || cause == EAGAIN)
        return fail_as(fault, ETIMEDOUT, "run %s does not answer; if it is suspended, resume it",
                       run);
    return fail_as(fault, cause, "cannot reach run %s: %s", run, strerror(cause));
}

static int exchange(const struct operator_client *client, const char *run,
                    Portero__OperatorRequest *request, uid_t *caller, struct wire_fds *fds,
                    struct fault *fault)
{
    request->approver = (char *)(client->approver ? client->approver : "");
    if (strlen(request->approver) > OPERATOR_MAX_NAME)
        return fail_as(fault, EINVAL, "an approver's name is at most %d bytes", OPERATOR_MAX_NAME);
    if (remote_in_use())
        return remote_order(run, request, caller, fds, fault);

    AUTO_CLOSE int live = open_live(client->state_path);
    AUTO_CLOSE int fd = live < 0 ? -1 : send_request(client, live, run, request);
    AUTO_MESSAGE Portero__OperatorReply *reply =
        fd < 0 ? NULL : await_reply(fd, clock_steady_ms() + ORDER_PATIENCE_MS, fds);

    if (!reply)
        return fail_to_reach(run, errno, fault);
    if (caller)
        *caller = reply->caller;
    /* The broker keeps the connection until it exits, with its last record on disk. */
    if (!reply->code && request->body_case == PORTERO__OPERATOR_REQUEST__BODY_STOP)
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 2 * ORDER_PATIENCE_MS);
    return reply->code ? fail_as(fault, reply->code, "%s", reply->error) : reply->unrecorded;
}

int operator_answer(const struct operator_client *client, const char *id, const char *sha256,
                    bool approve, const char *reason, struct fault *fault)
{
    Portero__OperatorRequest request = PORTERO__OPERATOR_REQUEST__INIT;
    Portero__OperatorRequest__Answer answer = PORTERO__OPERATOR_REQUEST__ANSWER__INIT;
    AUTO_QUESTIONS struct questions found = {0};
    uint8_t hash[crypto_hash_sha256_BYTES];
    size_t length = 0;

    if (sha256 &&
        (sodium_hex2bin(hash, sizeof(hash), sha256, strlen(sha256), NULL, &length, NULL) < 0 ||
         length != sizeof(hash)))
        return fail_as(fault, EINVAL, "a request's sha256 is 64 hexadecimal digits");
    if (reason && strlen(reason) > OPERATOR_MAX_REASON)
        return fail_as(fault, EINVAL, "a reason is at most %d bytes; shorten it and answer again",
                       OPERATOR_MAX_REASON);

    /* Looking first also means that no answer is left lying at a suspended broker. */
    operator_list(client, id, true, &found);
    if (!found.count && found.silent.count) {
        uid_t caller;
        if (operator_caller(client, found.silent.items[0], &caller, fault) < 0)
            return -1;
        questions_free(&found);
        operator_list(client, id, true, &found);
    }
    if (!found.count)
        return fail_as(fault, ENOENT,
                       "no request %s is waiting: it may have been answered or have expired; "
                       "`portero approvals` lists those that wait",
                       id);

    answer.id = (char *)id;
    answer.sha256 = sha256 ? (ProtobufCBinaryData){length, hash} : found.items[0]->sha256;
    answer.approve = approve;
    answer.reason = (char *)(reason ? reason : "");
    request.body_case = PORTERO__OPERATOR_REQUEST__BODY_ANSWER;
    request.answer = &answer;
    return exchange(client, found.items[0]->run, &request, NULL, NULL, fault);
}

int operator_revoke(const struct operator_client *client, const char *run, const char *tool,
                    struct fault *fault)
{
    Portero__OperatorRequest request = PORTERO__OPERATOR_REQUEST__INIT;
    Portero__OperatorRequest__Revoke revoke = PORTERO__OPERATOR_REQUEST__REVOKE__INIT;

    if (tool && (!*tool || strlen(tool) > 200))
        return fail_as(fault, EINVAL, "that is not a tool's name; leave it out to revoke all");
    revoke.tool = (char *)(tool ? tool : "");
    request.body_case = PORTERO__OPERATOR_REQUEST__BODY_REVOKE;
    request.revoke = &revoke;
    return exchange(client, run, &request, NULL, NULL, fault);
}

int operator_stop(const struct operator_client *client, const char *run, struct fault *fault)
{
    Portero__OperatorRequest request = PORTERO__OPERATOR_REQUEST__INIT;
    Portero__OperatorRequest__Stop stop = PORTERO__OPERATOR_REQUEST__STOP__INIT;

    request.body_case = PORTERO__OPERATOR_REQUEST__BODY_STOP;
    request.stop = &stop;
    return exchange(client, run, &request, NULL, NULL, fault);
}

int operator_allow(const struct operator_client *client, const char *run,
                   Portero__OperatorRequest__Allow *allow, struct fault *fault)
{
    Portero__OperatorRequest request = PORTERO__OPERATOR_REQUEST__INIT;

    request.body_case = PORTERO__OPERATOR_REQUEST__BODY_ALLOW;
    request.allow = allow;
    return exchange(client, run, &request, NULL, NULL, fault);
}

int operator_exec(const struct operator_client *client, const char *run, char **argv, size_t count,
                  struct fault *fault)
{
    Portero__OperatorRequest request = PORTERO__OPERATOR_REQUEST__INIT;
    Portero__OperatorRequest__Exec exec = PORTERO__OPERATOR_REQUEST__EXEC__INIT;
    AUTO_FDS struct wire_fds fds = {0};

    exec.argv = argv;
    exec.n_argv = count;
    request.body_case = PORTERO__OPERATOR_REQUEST__BODY_EXEC;
    request.exec = &exec;
    if (!count || portero__operator_request__get_packed_size(&request) > MAX_COMMAND)
        return fail_as(fault, EINVAL, "a command is at most %d KiB; put it in a script",
                       MAX_COMMAND / 1024);
    if (exchange(client, run, &request, NULL, &fds, fault) < 0)
        return -1;
    return fds.count ? wire_fds_take(&fds, 0) : fail_to_reach(run, EPROTO, fault);
}

int operator_caller(const struct operator_client *client, const char *run, uid_t *caller,
                    struct fault *fault)
{
    Portero__OperatorRequest request = PORTERO__OPERATOR_REQUEST__INIT;
    Portero__OperatorRequest__List list = PORTERO__OPERATOR_REQUEST__LIST__INIT;

    list.id = "-"; /* no question has it */
    request.body_case = PORTERO__OPERATOR_REQUEST__BODY_LIST;
    request.list = &list;
    return exchange(client, run, &request, caller, NULL, fault);
}
