/* A trust store for Java: PKCS #12 (RFC 7292) without a password, as the JDK's own cacerts is. That
 * takes no cryptography, so the launcher loads no library for it. Pure. */
#pragma once

#include "proto/buf.h"

/* Each certificate is in base64; one that is not is left out. A failure shows in `out->failed`. */
void truststore_write(struct buf *out, const struct list *certificates);
