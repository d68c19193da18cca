/* Where a key in a conversation came from, as far as the request shows it. The request is the
 * agent's, so the answer is a hint for a person and decides nothing. Pure. */
#pragma once

#include "broker/shared/leak.h"

/* "the file keys/id_rsa", "the command cat id_rsa", or "". It is printable, and holds no key. */
char *origin_find(const struct leak_rules *rules, const void *body, size_t length) NEVER_NULL;
