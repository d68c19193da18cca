/* What the fields of a mail may hold. The broker checks them before it asks a person, and the
 * worker again before it writes the message. Pure. */
#pragma once

#include "proto/base.h"
#include "proto/worker_mail.pb-c.h"

enum {
    MAIL_MAX_BODY = 1024 * 1024
};

/* Why it cannot be sent, or NULL. */
const char *mail_fields_problem(const Portero__Mail *mail);
