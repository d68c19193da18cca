/* The launcher's end of its socket to the broker. It never blocks, so masks are restored and
 * children reaped whatever the broker is doing. No order is taken while an answer is unsent, which
 * keeps the answers in order and bounds what is held to one of each. */
#pragma once

#include "proto/launcher.pb-c.h"
#include "proto/wire.h"

enum {
    MAX_ORDER = 48 * 1024 * 1024 /* the largest launch, with its grant */
};

struct broker_link {
    int socket;
    bool closed; /* the broker left or broke the protocol */
    struct wire_reader reader;
    struct buf unsent;
    int unsent_fd;
};

void broker_link_open(struct broker_link *link, int socket);

/* What to poll the socket for. */
short broker_link_events(const struct broker_link *link);

/* Sends what it can, then reads what it can. Returns the next order if it is whole; else NULL. */
Portero__ToLauncher *broker_link_advance(struct broker_link *link, struct wire_fds *fds);

/* At most once for each order. `fd` is -1, or stays open until the next order. */
void broker_link_answer(struct broker_link *link, const Portero__FromLauncher *answer, int fd);
