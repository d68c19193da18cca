#include "broker/workers/proxy/names.h"

#include <netinet/in.h>

#include "broker/workers/proxy/dns.h"

enum {
    MAX_WAITING = 256 /* for the broker, in one capsule; more wait in the socket's queue */
};

struct name_query {
    LIST_ENTRY(name_query) link;
    uint64_t id;
    struct sockaddr_in client;
    struct dns_query dns;
};

struct name_server {
    LIST_ENTRY(name_server) link;
    struct proxy *proxy;
    uint32_t capsule;
    int socket;
    struct event *event;
    LIST_HEAD(, name_query) waiting;
    size_t waiting_count;
};

static void answer(const struct name_server *server, const struct name_query *query, ns_rcode code,
                   const char *address)
{
    AUTO_BUF struct buf reply = BUF(2 * (size_t)NS_PACKETSZ);

    dns_answer(&reply, &query->dns, code, address);
    if (!reply.failed) /* a client whose answer is lost asks again */
        sendto(server->socket, reply.data, reply.length, 0, (const struct sockaddr *)&query->client,
               sizeof(query->client));
}

/* Takes the query. */
static void ask_broker(struct name_server *server, struct name_query *query)
{
    Portero__FromProxy message = PORTERO__FROM_PROXY__INIT;
    Portero__Ask ask = PORTERO__ASK__INIT;

    ask.id = query->id = proxy_new_id(server->proxy, 0);
    ask.capsule = server->capsule;
    ask.kind = PORTERO__ASK__KIND__NAME;
    ask.target = query->dns.name;
    message.body_case = PORTERO__FROM_PROXY__BODY_ASK;
    message.ask = &ask;
    batch_add(&server->proxy->broker, &message.base, NULL, 0);
    LIST_INSERT_HEAD(&server->waiting, query, link);
    server->waiting_count++;
}

/* False if none was there. */
static bool take_query(struct name_server *server)
{
    AUTO_FREE struct name_query *query = xcalloc(1, sizeof(*query));
    uint8_t bytes[NS_PACKETSZ];
    ssize_t length =
        recvfrom(server->socket, bytes, sizeof(bytes), 0, (struct sockaddr *)&query->client,
                 &(socklen_t){sizeof(query->client)});

    if (length < 0 || !dns_parse(&query->dns, bytes, (size_t)length))
        return length >= 0;
    /* The first comes beside each question for an IPv4 address; the second names no host. */
    if (query->dns.type == ns_t_aaaa || query->dns.type == ns_t_ptr)
        answer(server, query, ns_r_noerror, "");
    else
        ask_broker(server, take_pointer(&query));
    return true;
}

static void on_query(int socket UNUSED, short what UNUSED, void *argument)
{
    struct name_server *server = argument;

    take_query(server);
    if (server->waiting_count == MAX_WAITING)
        event_del(server->event);
}

void names_open(struct proxy *proxy, uint32_t capsule, int socket)
{
    struct name_server *server = xcalloc(1, sizeof(*server));

    *server = (struct name_server){
        .proxy = proxy,
        .capsule = capsule,
        .socket = socket,
        .event = event_new(proxy->base, socket, EV_READ | EV_PERSIST, on_query, server),
    };
    if (!server->event || event_add(server->event, NULL) < 0)
        die("cannot watch a socket");
    LIST_INSERT_HEAD(&proxy->name_servers, server, link);
}

void names_close(struct proxy *proxy, uint32_t capsule)
{
    struct name_server *server = LIST_FIRST(&proxy->name_servers);

    while (server && server->capsule != capsule)
        server = LIST_NEXT(server, link);
    if (!server)
        return;
    for (size_t i = 0; i < MAX_WAITING && take_query(server); i++)
        continue; /* what came in last still counts */
    for (struct name_query *query = LIST_FIRST(&server->waiting), *next; query; query = next) {
        next = LIST_NEXT(query, link);
        free(query);
    }
    LIST_REMOVE(server, link);
    event_free(server->event);
    close(server->socket);
    free(server);
}

void names_take_verdict(struct proxy *proxy, const Portero__Verdict *verdict)
{
    struct name_server *server;
    struct name_query *query;
    ns_rcode code = verdict->action == PORTERO__VERDICT__ACTION__RESOLVE ? ns_r_noerror
                    : *verdict->outcome                                  ? ns_r_nxdomain
                                                                         : ns_r_servfail;

    LIST_FOREACH (server, &proxy->name_servers, link)
        LIST_FOREACH (query, &server->waiting, link) {
            if (query->id != verdict->id)
                continue;
            answer(server, query, code, verdict->host);
            LIST_REMOVE(query, link);
            free(query);
            if (server->waiting_count-- == MAX_WAITING && event_add(server->event, NULL) < 0)
                die("cannot watch a socket");
            return;
        }
}
