/* Values that come from a command. The keyring cannot run one, so it asks for a portero-vault, once
 * for all the requests that are waiting; the value is then kept for a few minutes. */
#include "broker/secrets/vault.h"
#include "broker/workers/keyring/keyring.h"
#include "proto/io.h"

enum {
    KEEP_SECONDS = 300,
    RETRY_SECONDS = 2, /* so that a caller who loops cannot flood the host with prompts */
    HEAD_SIZE = 1 + SECRET_ID_SIZE,
};

struct fetch {
    uint8_t id[SECRET_ID_SIZE];
    int socket; /* while the command runs */
    struct event *readable, *expiry, *heartbeat;
    struct locked answer, value;
    char *problem;

    struct waiter {
        fetch_done *done;
        uint64_t use;
    } * waiters;
    size_t waiter_count;
};

static struct fetch **fetches;
static size_t fetch_count;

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
    event_del(fetch->heartbeat);
    keyring_watch(fetch->expiry, problem ? RETRY_SECONDS : KEEP_SECONDS);
    for (size_t i = 0; i < count; i++)
        waiters[i].done(waiters[i].use, problem ? NULL : &fetch->value, fetch->problem);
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

/* A command may wait for a passphrase, and the broker takes a long silence for a stall. */
static void on_heartbeat(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
    keyring_send(&(Portero__FromKeyring)PORTERO__FROM_KEYRING__INIT);
}

void fetch_take_vault(const Portero__ToKeyring *answer, int socket)
{
    if (answer->id >= fetch_count || fetches[answer->id]->socket >= 0)
        die("the broker sent a vault that nobody asked for");
    struct fetch *fetch = fetches[answer->id];

    if (socket < 0) {
        conclude(fetch, answer->problem);
        return;
    }
    fetch->socket = socket;
    fetch->answer = locked_new(HEAD_SIZE + VALUE_MAX_LENGTH + 1);
    if (set_nonblocking(socket) < 0)
        die("cannot watch a socket: %s", strerror(errno));
    fetch->readable = keyring_event(socket, EV_READ | EV_PERSIST, on_readable, fetch);
    keyring_watch(fetch->readable, VAULT_SECONDS + 10);
    keyring_watch(fetch->heartbeat, 1);
}

/* Its index in `fetches`. */
static size_t fetch_for(const Portero__Secret *settings)
{
    for (size_t i = 0; i < fetch_count; i++)
        if (memcmp(fetches[i]->id, settings->id.data, SECRET_ID_SIZE) == 0)
            return i;

    struct fetch *fetch = xcalloc(1, sizeof(*fetch));
    *fetch = (struct fetch){.socket = -1,
                            .expiry = keyring_event(-1, 0, on_expiry, fetch),
                            .heartbeat = keyring_event(-1, EV_PERSIST, on_heartbeat, NULL)};
    memcpy(fetch->id, settings->id.data, SECRET_ID_SIZE);
    *APPEND(fetches, fetch_count) = fetch;
    return fetch_count - 1;
}

void fetch_value(const char *name, const Portero__Secret *settings, fetch_done *done, uint64_t use)
{
    Portero__FromKeyring request = PORTERO__FROM_KEYRING__INIT;

    request.id = fetch_for(settings);
    request.run_vault = (char *)name;
    struct fetch *fetch = fetches[request.id];
    if (fetch->value.data || fetch->problem) {
        done(use, fetch->problem ? NULL : &fetch->value, fetch->problem);
        return;
    }
    if (!fetch->waiter_count)
        keyring_send(&request);
    *APPEND(fetch->waiters, fetch->waiter_count) = (struct waiter){done, use};
}
