/* A thread touches only `host` and `answer` of its one lookup, and hands it back through a pipe. */
#include "broker/workers/proxy/lookup.h"

#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <sys/queue.h>

#include "broker/shared/url.h"
#include "proto/io.h"

enum {
    MAX_THREADS = 16,
    STACK_SIZE = 1024 * 1024, /* by default it follows the caller's ulimit, which may be huge */
};

struct lookup {
    TAILQ_ENTRY(lookup) link;
    struct resolver *resolver;
    char *host;
    struct answer answer;
    bool started;
    void (*done)(void *context, const struct answer *answer);
    void *context;
};

struct resolver {
    TAILQ_HEAD(, lookup) waiting;
    size_t running;
    int pipe[2];
    pthread_attr_t attributes;
};

bool lookup_locally(const char *host, struct answer *answer)
{
    *answer = (struct answer){.count = 1};
    if (address_parse(&answer->addresses[0], host))
        return true;
    answer->count = 2;
    return host_is_loopback(host) && address_parse(&answer->addresses[0], "127.0.0.1") &&
           address_parse(&answer->addresses[1], "::1");
}

static void hand_back(struct lookup *lookup)
{
    if (write_all(lookup->resolver->pipe[1], &lookup, sizeof(lookup)) < 0)
        die("cannot hand back a lookup: %s", strerror(errno));
}

static void *look_up(void *argument)
{
    struct lookup *lookup = argument;
    struct answer *answer = &lookup->answer;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found = NULL;
    int error = getaddrinfo(lookup->host, NULL, &hints, &found);

    for (struct addrinfo *at = found; at && answer->count < COUNT(answer->addresses);
         at = at->ai_next)
        answer->count += address_from_socket(&answer->addresses[answer->count], at->ai_addr);
    if (!answer->count)
        answer->problem = gai_strerror(error ? error : EAI_NONAME);
    if (found)
        freeaddrinfo(found);
    hand_back(lookup);
    return NULL;
}

static void start_waiting(struct resolver *resolver)
{
    struct lookup *lookup;
    pthread_t thread;

    while (resolver->running < MAX_THREADS && (lookup = TAILQ_FIRST(&resolver->waiting))) {
        TAILQ_REMOVE(&resolver->waiting, lookup, link);
        resolver->running++;
        lookup->started = true;
        if (pthread_create(&thread, &resolver->attributes, look_up, lookup) == 0) {
            pthread_detach(thread);
        } else {
            lookup->answer.problem = "no thread could be started";
            hand_back(lookup);
        }
    }
}

static void on_answer(int pipe, short what UNUSED, void *argument)
{
    struct resolver *resolver = argument;
    struct lookup *lookup;

    if (read(pipe, &lookup, sizeof(lookup)) != sizeof(lookup))
        return;
    resolver->running--;
    if (lookup->done)
        lookup->done(lookup->context, &lookup->answer);
    free(lookup->host);
    free(lookup);
    start_waiting(resolver);
}

struct resolver *resolver_new(struct event_base *base)
{
    struct resolver *resolver = xcalloc(1, sizeof(*resolver));
    struct event *event;

    TAILQ_INIT(&resolver->waiting);
    if (pthread_attr_init(&resolver->attributes) ||
        pthread_attr_setstacksize(&resolver->attributes, STACK_SIZE) ||
        pipe2(resolver->pipe, O_CLOEXEC | O_NONBLOCK) < 0 ||
        !(event = event_new(base, resolver->pipe[0], EV_READ | EV_PERSIST, on_answer, resolver)) ||
        event_add(event, NULL) < 0)
        die("cannot set up the resolver: %s", strerror(errno));
    return resolver;
}

struct lookup *lookup_start(struct resolver *resolver, const char *host,
                            void (*done)(void *context, const struct answer *answer), void *context)
{
    struct lookup *lookup = xcalloc(1, sizeof(*lookup));

    *lookup = (struct lookup){
        .resolver = resolver, .host = xstrdup(host), .done = done, .context = context};
    TAILQ_INSERT_TAIL(&resolver->waiting, lookup, link);
    start_waiting(resolver);
    return lookup;
}

void lookup_cancel(struct lookup *lookup)
{
    if (!lookup)
        return;
    lookup->done = NULL;
    if (lookup->started)
        return;
    TAILQ_REMOVE(&lookup->resolver->waiting, lookup, link);
    free(lookup->host);
    free(lookup);
}
