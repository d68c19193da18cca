/* Where a feed's batches go with --to: POSTs to one URL, and when to try again. */
#pragma once

#include <signal.h>

#include "broker/shared/sender.h"
#include "tools/record/common.h"
#include "tools/secrets/login.h"

struct delivery {
    struct url url;
    char *shown; /* the URL without its query, which may hold a password */
    const char *content_type;
    struct login login;
    struct buf cacert;
    struct sender sender;
    bool follows;

    size_t batch_size; /* a batch ends with the event that reaches it */
    int64_t next_try_ms;
    unsigned failures; /* in a row */
    uint32_t failed_status;
    int64_t told_ms; /* when a failure was last reported */
};

/* Checks --to, --secret and --cacert, and sends nothing. */
int delivery_open(struct delivery *delivery, const struct arguments *arguments,
                  const char *content_type, struct fault *fault);
void delivery_close(struct delivery *delivery);

/* Returns 1 if the server took the batch, and 0 if it is to be made anew, by `batch_size` and not
 * before `next_try_ms`. Once `stopping` is set, it waits only briefly for the reply. */
int delivery_post(struct delivery *delivery, const struct buf *batch, bool is_divisible,
                  const volatile sig_atomic_t *stopping, struct fault *fault);

/* How long to wait after so many failures in a row, from 1. `retry_after` is the server's, or 0. */
int64_t delivery_pause_ms(unsigned failures, uint32_t retry_after);
