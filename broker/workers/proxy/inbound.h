/* What the proxy does to the reply to a request that got a credential: decompress it, remove the
 * value, and read the usage. Pure. */
#pragma once

#include "proto/buf.h"
#include "proto/keys.pb-c.h"

struct inbound;

/* Copies what it needs of the credential. */
struct inbound *inbound_new(const Portero__Credential *credential) NEVER_NULL;
void inbound_free(struct inbound *inbound); /* NULL is fine */

/* The bytes that its buffers take, for the proxy's bound on memory. */
size_t inbound_memory(const struct inbound *inbound);

/* Overwrites the value with '*' in a reply's head, or any part of it. */
void inbound_mask(const struct inbound *inbound, void *bytes, size_t length);

/* Once, with the final reply's head; the headers may be NULL. False for an encoding that cannot be
 * undone, and then none of the body may pass. The body always comes out decoded, and its length may
 * change: leave out Content-Encoding and Content-Length. */
bool inbound_begin(struct inbound *inbound, int status, const char *content_type,
                   const char *content_encoding);

typedef void inbound_sink(void *context, const void *bytes, size_t length); /* never empty */

/* The body without its transfer coding, in any pieces. Only an unfinished word is held back.
 * False means a corrupt body: break the reply off. */
bool inbound_feed(struct inbound *inbound, const void *bytes, size_t length, inbound_sink *sink,
                  void *context);
/* At the body's proper end only. */
bool inbound_finish(struct inbound *inbound, inbound_sink *sink, void *context);

/* For secrets_end(), at any point: also when the reply broke off. Lives as long as `inbound`. */
Portero__Usage *inbound_usage(struct inbound *inbound) NEVER_NULL;
