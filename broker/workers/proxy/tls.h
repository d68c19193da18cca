/* TLS both ways: towards a capsule under a CA that only capsules trust, and towards servers under
 * the host's roots. Nothing is set up until a connection needs it. */
#pragma once

#include <openssl/ssl.h>

#include "proto/buf.h"

struct tls;

/* A new CA in PEM: its certificate, then its key. */
void tls_make_authority(struct buf *pem);

/* `cacert` holds further roots in PEM. Both are copied. */
struct tls *tls_new(const char *authority, const void *cacert, size_t length) NEVER_NULL;

/* Presents a certificate for the name that the client asks for, or else for `fallback`, which must
 * outlive the connection. */
SSL *tls_accept(struct tls *tls, const char *fallback) NEVER_NULL;

/* The handshake fails unless the server proves that it is `host`. */
SSL *tls_connect(struct tls *tls, const char *host) NEVER_NULL;
