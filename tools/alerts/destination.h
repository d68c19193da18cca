/* Where alerts go: signed POSTs to a URL, or a command. A child does each try, and nothing here
 * waits for one. */
#pragma once

#include "tools/alerts/message.h"
#include "tools/record/delivery.h"

struct destination {
    struct delivery webhook;
    char *program; /* NULL for a webhook */
    char *const *argv;
    const char *shown;
    uint32_t seconds; /* for one try */
};

/* Checks the flags and the key, or the command, and sends nothing. Set `seconds` first. */
int destination_open(struct destination *destination, const struct arguments *arguments,
                     struct fault *fault);
void destination_close(struct destination *destination);

/* One try at a time. Starts zeroed. */
struct transfer {
    struct sender sender;
    pid_t command;
    int64_t deadline_ms;

    enum {
        TRANSFER_RUNNING,
        TRANSFER_TAKEN,
        TRANSFER_FAILED,
        TRANSFER_REFUSED, /* trying again would not help */
    } state;
    struct fault fault;
    uint32_t retry_after;
};

void transfer_begin(struct transfer *transfer, struct destination *destination,
                    const struct message *message);
bool transfer_has_ended(struct transfer *transfer, const struct destination *destination);
void transfer_stop(struct transfer *transfer);
