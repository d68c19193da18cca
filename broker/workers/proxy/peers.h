/* Whether a program still holds the other end of a connection from a capsule. Over TCP, a client
 * that closed and one that only shut its sending side both send just a FIN, so the kernel's table
 * of the capsule's sockets is asked (sock_diag(7)). */
#pragma once

#include <sys/queue.h>

#include "proto/base.h"

enum peer {
    PEER_UNKNOWN, /* the capsule has no table, or the socket is not in it */
    PEER_OPEN,
    PEER_CLOSED,
};

LIST_HEAD(socket_tables, socket_table);

void peers_add_table(struct socket_tables *tables, uint32_t capsule, int fd); /* takes the fd */
void peers_remove_table(struct socket_tables *tables, uint32_t capsule);

/* `connection` is the proxy's own end. */
enum peer peers_find(const struct socket_tables *tables, uint32_t capsule, int connection);
