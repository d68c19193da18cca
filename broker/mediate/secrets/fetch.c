/* Values that come from a command. The broker cannot run one, so portero-vault does, once for all
 * the requests that are waiting; the value is then kept for a few minutes. */
#include "broker/core/core.h"
#include "broker/mediate/secrets/part.h"
#include "broker/secrets/vault.h"
#include "proto/io.h"

enum {
    KEEP_SECONDS = 300,
    RETRY_SECONDS = 2, /* so that a caller who loops cannot flood the host with prompts */
    HEAD_SIZE = 1 + SECRET_ID_SIZE,
};

struct fetch {
    uint8_t id[SECRET_ID_SIZE];
    int socket; /* while the command runs */
    struct event *readable, *expiry;
    struct locked answer, value;
    char *problem;

    struct waiter {
        fetch_done *done;
        void *context;
    } * waiters;
    size_t waiter_count;
};

static void on_expiry(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
    struct fetch *fetch = context;

    locked_free(&fetch->value);
    free(take_pointer(&fetch->problem));
}

static void conclude(struct fetch *fetch, const char *problem)
{
    AUTO_FREE struct waiter *waiters = take_pointer(&fetch->waiters);
    size_t count = fetch->waiter_count;

    fetch->waiter_count = 0;
    fetch->problem = problem ? xstrdup(problem) : NULL;
    if (fetch->readable)
        event_free(take_pointer(&fetch->readable));
    close_fd(&fetch->socket);
    locked_free(&fetch->answer);
    evtimer_add(fetch->expiry, &(struct timeval){.tv_sec = problem ? RETRY_SECONDS : KEEP_SECONDS});
    for (size_t i = 0; i < count; i++)
        waiters[i].done(waiters[i].context, problem ? NULL : &fetch->value, fetch->problem);
}

static const char *take_answer(struct fetch *fetch)
{
    const struct locked *answer = &fetch->answer;

    if (answer->length <= HEAD_SIZE)
        return "portero-vault gave no answer";
    if (answer->data[0] != VAULT_VALUE)
        return (const char *)answer->data + HEAD_SIZE;
    if (memcmp(answer->data + 1, fetch->id, SECRET_ID_SIZE) != 0)
        return "it was replaced meanwhile";
    if (secret_value_problem(answer->data + HEAD_SIZE, answer->length - HEAD_SIZE))
        return "portero-vault gave no usable value";
    fetch->value = locked_copy(answer->data + HEAD_SIZE, answer->length - HEAD_SIZE);
    return NULL;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct fetch *fetch = context;

    if (what & EV_TIMEOUT)
        conclude(fetch, "its command did not finish in time");
    else if (locked_read(&fetch->answer, fd) == 0)
        conclude(fetch, take_answer(fetch));
    else if (errno != EAGAIN)
        conclude(fetch, "portero-vault broke off");
}

static void begin(struct fetch *fetch, const char *name)
{
    struct fault fault;

    fetch->socket = worker_start_vault(name, &fault);
    if (fetch->socket < 0) {
        conclude(fetch, fault.text);
        return;
    }
    fetch->answer = locked_new(HEAD_SIZE + VALUE_MAX_LENGTH + 1);
    if (set_nonblocking(fetch->socket) < 0)
        die("cannot watch a socket: %s", strerror(errno));
    fetch->readable = run_watch(fetch->socket, EV_READ | EV_PERSIST, on_readable, fetch,
                                (VAULT_SECONDS + 10) * 1000);
}

static struct fetch *fetch_for(const Portero__Secret *settings)
{
    static struct fetch **fetches;
    static size_t fetch_count;

    for (size_t i = 0; i < fetch_count; i++)
        if (memcmp(fetches[i]->id, settings->id.data, SECRET_ID_SIZE) == 0)
            return fetches[i];

    struct fetch *fetch = xcalloc(1, sizeof(*fetch));
    *fetch = (struct fetch){.socket = -1, .expiry = run_watch(-1, 0, on_expiry, fetch, 0)};
    memcpy(fetch->id, settings->id.data, SECRET_ID_SIZE);
    return *APPEND(fetches, fetch_count) = fetch;
}

void fetch_value(const char *name, const Portero__Secret *settings, fetch_done *done, void *context)
{
    struct fetch *fetch = fetch_for(settings);

    if (fetch->value.data || fetch->problem) {
        done(context, fetch->problem ? NULL : &fetch->value, fetch->problem);
        return;
    }
    *APPEND(fetch->waiters, fetch->waiter_count) = (struct waiter){done, context};
    if (fetch->socket < 0)
        begin(fetch, name);
}
