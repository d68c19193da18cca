/* Writing a plain-text mail. Pure. Whatever the fields hold, the result is ASCII in short lines,
 * has only the headers written here, and decodes to just those fields. */
#pragma once

#include "proto/buf.h"

enum {
    MESSAGE_MAX_SUBJECT = 2000,
    MESSAGE_MAX_BODY = 1024 * 1024,
    MESSAGE_MAX_RECIPIENTS = 100,
    MESSAGE_MAX_SIZE = 4 * MESSAGE_MAX_BODY,
};

struct message {
    const char *from;
    const struct list *to;
    const char *subject;
    const uint8_t *body;
    size_t body_length;
    const char *id; /* the Message-ID, up to its '@' */
    int64_t time_ns;
};

/* Why it cannot be sent, or NULL. The rest is only for a message that passed. */
const char *message_problem(const struct message *message);

/* `newline` is "\r\n" for SMTP and "\n" for a Maildir. No line starts with a dot. */
void message_write(const struct message *message, const char *newline, struct buf *out);
