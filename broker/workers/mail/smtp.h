/* Handing one message to one SMTP server, over verified TLS or not at all. It trusts nothing that
 * the server says, and never tries twice. */
#pragma once

#include "proto/buf.h"
#include "proto/worker_mail.pb-c.h"

struct smtp;

/* Loads what libcurl needs, so it comes before the system call filter. */
struct smtp *smtp_new(void) NEVER_NULL;

/* Fills in the report, whose error lives as long as `smtp`. Exits if the broker's socket closes. */
void smtp_send(struct smtp *smtp, const Portero__Delivery *delivery, const struct buf *message,
               Portero__Delivered *report);

/* Says QUIT if the connection is still in order, and waits for the answer. */
void smtp_free(struct smtp *smtp);
