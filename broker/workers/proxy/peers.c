#include "broker/workers/proxy/peers.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "broker/workers/proxy/address.h"

struct socket_table {
    LIST_ENTRY(socket_table) link;
    uint32_t capsule;
    int fd;
};

static struct socket_table *find_table(const struct socket_tables *tables, uint32_t capsule)
{
    struct socket_table *table;

    LIST_FOREACH (table, tables, link)
        if (table->capsule == capsule)
            break;
    return table;
}

void peers_add_table(struct socket_tables *tables, uint32_t capsule, int fd)
{
    struct socket_table *table = xcalloc(1, sizeof(*table));

    *table = (struct socket_table){.capsule = capsule, .fd = fd};
    LIST_INSERT_HEAD(tables, table, link);
}

void peers_remove_table(struct socket_tables *tables, uint32_t capsule)
{
    struct socket_table *table = find_table(tables, capsule);

    if (!table)
        return;
    LIST_REMOVE(table, link);
    close(table->fd);
    free(table);
}

static void copy_end(const union socket_address *end, __be32 address[4], __be16 *port)
{
    if (end->any.sa_family == AF_INET) {
        address[0] = end->v4.sin_addr.s_addr;
        *port = end->v4.sin_port;
    } else {
        memcpy(address, &end->v6.sin6_addr, sizeof(end->v6.sin6_addr));
        *port = end->v6.sin6_port;
    }
}

/* The kernel answers within the write. A socket that no process holds any more has no inode. */
static enum peer ask_table(int table, const union socket_address *near,
                           const union socket_address *far)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        .header = {.nlmsg_len = sizeof(request),
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = (uint8_t)far->any.sa_family,
                 .sdiag_protocol = IPPROTO_TCP,
                 .idiag_states = UINT32_MAX,
                 .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } reply;
    struct inet_diag_sockid *id = &request.body.id;

    copy_end(far, id->idiag_src, &id->idiag_sport);
    copy_end(near, id->idiag_dst, &id->idiag_dport);
    if (write(table, &request, sizeof(request)) != sizeof(request) ||
        read(table, &reply, sizeof(reply)) != sizeof(reply) ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return PEER_UNKNOWN;
    return reply.body.idiag_inode ? PEER_OPEN : PEER_CLOSED;
}

enum peer peers_find(const struct socket_tables *tables, uint32_t capsule, int connection)
{
    const struct socket_table *table = find_table(tables, capsule);
    union socket_address near = {0}, far = {0};

    if (getsockname(connection, &near.any, &(socklen_t){sizeof(near)}) < 0 ||
        getpeername(connection, &far.any, &(socklen_t){sizeof(far)}) < 0)
        return PEER_UNKNOWN;
    if (near.any.sa_family == AF_UNIX)
        return PEER_OPEN; /* there a closed peer shows as a hang-up */
    return table ? ask_table(table->fd, &near, &far) : PEER_UNKNOWN;
}
