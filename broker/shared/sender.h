/* HTTP for a program that must load no TLS library: portero-sender does it, as a confined child. */
#pragma once

#include <sys/types.h>

#include "proto/wire.h"
#include "proto/worker_sender.pb-c.h"

enum {
    SENDER_MAX_POST = 16 * 1024 * 1024,
    SENDER_KEPT_REPLY = 4096,
};

/* Starts zeroed. The child is started on first use, and anew after a POST that got no reply. */
struct sender {
    pid_t pid;
    int socket; /* readable once sender_end() will not block */
};

/* Hands over one POST. False if no child could take it, which sender_end() then reports. */
bool sender_begin(struct sender *sender, const Portero__Post *post);

/* Waits for what came of it. Its texts may be a server's. Free it with AUTO_MESSAGE. */
Portero__Posted *sender_end(struct sender *sender) NEVER_NULL;

void sender_stop(struct sender *sender); /* also breaks off a POST */

bool posted_is_taken(const Portero__Posted *posted);
bool posted_may_pass(const Portero__Posted *posted); /* a failure that is worth another try */
