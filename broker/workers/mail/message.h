/* Writing a plain-text mail. Pure. Whatever the fields hold, the result is ASCII in short lines,
 * has only the headers written here, and decodes to just those fields. */
#pragma once

#include "broker/shared/mail_fields.h"
#include "proto/buf.h"

enum {
    MESSAGE_MAX_SIZE = 4 * MAIL_MAX_BODY
};

/* Only for fields that passed mail_fields_problem(). `newline` is "\r\n" for SMTP and "\n" for a
 * Maildir. No line starts with a dot. */
void message_write(const Portero__Mail *mail, const char *newline, struct buf *out);
