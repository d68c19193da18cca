/* The turns under way: takes what the proxy overhears, and tells of what is new in it. */
#pragma once

#include <sys/queue.h>

#include "broker/shared/leak.h"
#include "proto/worker_conversation.pb-c.h"

/* Starts zeroed but for the first three. */
struct turns {
    void (*tell)(const Portero__FromConversation *message);
    struct leak_rules *rules;
    bool keep;
    size_t unrecorded; /* bytes of blobs that were told since a turn last ended */
    LIST_HEAD(, turn) open;
};

void turns_take(struct turns *turns, const Portero__Overheard *heard);
void turns_end(struct turns *turns); /* nothing more will be heard */
