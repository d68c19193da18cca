#include "broker/launcher/broker_link.h"

#include <poll.h>

#include "proto/io.h"

enum {
    MAX_ANSWER = 64 * 1024 * 1024
};

void broker_link_open(struct broker_link *link, int socket)
{
    *link = (struct broker_link){
        .socket = socket,
        .closed = set_nonblocking(socket) < 0,
        .reader = {.type = &portero__to_launcher__descriptor, .max_size = MAX_ORDER, .max_fds = 1},
        .unsent = BUF(MAX_ANSWER),
        .unsent_fd = -1,
    };
}

short broker_link_events(const struct broker_link *link)
{
    return link->unsent.length ? POLLOUT : POLLIN;
}

static void send_some(struct broker_link *link)
{
    ssize_t sent = wire_write(link->socket, link->unsent.data, link->unsent.length,
                              &link->unsent_fd, link->unsent_fd >= 0);

    if (sent < 0) {
        link->closed |= errno != EAGAIN;
        return;
    }
    link->unsent_fd = -1;
    buf_consume(&link->unsent, (size_t)sent);
}

Portero__ToLauncher *broker_link_advance(struct broker_link *link, struct wire_fds *fds)
{
    Portero__ToLauncher *order = NULL;

    if (link->unsent.length)
        send_some(link);
    if (link->unsent.length || link->closed)
        return NULL;
    enum wire_status status = wire_read(&link->reader, link->socket, &order, fds);
    link->closed = status == WIRE_CLOSED || status == WIRE_BROKEN;
    return order;
}

void broker_link_answer(struct broker_link *link, const Portero__FromLauncher *answer, int fd)
{
    if (!wire_pack(&link->unsent, &answer->base))
        die("the answer to the broker is too large");
    link->unsent_fd = fd;
    send_some(link);
}
