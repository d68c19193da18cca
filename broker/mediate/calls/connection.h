/* One connection to a capsule's broker socket, and the calls that are open on it. */
#pragma once

#include "broker/mediate/call.h"
#include "proto/channel.h"

struct connection {
    LIST_ENTRY(connection) link;
    struct calls *calls;
    struct capsule *capsule;
    struct channel *channel; /* NULL once it is closed */
    LIST_HEAD(, call_private) open;
    size_t holds; /* the socket, open calls, listings, and the look at its program */
    size_t partial_bytes, fds_sent;
    bool identified;
    char *exe;
};

bool connection_hold(struct connection *connection, size_t bytes); /* false past the limit */
void connection_let_go(struct connection *connection, size_t bytes);
void connection_send(struct connection *connection, const Portero__Reply *reply, const int *fds,
                     size_t fd_count);
bool connection_is_congested(const struct connection *connection);

enum call_news {
    CALLER_IDENTIFIED,
    CALLER_DRAINED,
    CALLER_LEFT,
};
void call_take(struct connection *connection, const Portero__Request *request);
void call_signal(struct connection *connection, const Portero__Request *request);
void call_refuse_message(struct connection *connection, const char *problem);
void calls_tell(struct connection *connection, enum call_news news);
