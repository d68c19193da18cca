/* What the proxy does to a request for the sake of keys and caps. Pure. */
#pragma once

#include "broker/shared/leak.h"
#include "broker/shared/url.h"
#include "proto/keys.pb-c.h"

enum {
    /* A body for a metered route is held whole, up to this size, before the broker is asked. */
    OUTBOUND_MAX_BODY = 32 * 1024 * 1024
};

/* For every request, before the broker is asked. `path` is canonical, without its query. */
Portero__Findings *findings_new(struct leak_rules *rules, const char *method,
                                const char *path) NEVER_NULL;
void findings_add_header(Portero__Findings *findings, const struct leak_rules *rules,
                         const char *host, const char *name, const char *value);
/* True for a metered route, whose cost is unbounded until estimate_read() has its body. */
bool findings_want_body(const Portero__Findings *findings);
/* OAuth takes a login's credentials in the body. Whether this whole body goes to a provider's token
 * endpoint with no key but that provider's own, and so need not be added. */
bool outbound_only_logs_in(const struct leak_rules *rules, const struct url *url, const void *body,
                           size_t length);
/* At most once: the body, or if not `whole` as much of it as is held. What follows goes through a
 * leak_stream. */
void findings_add_body(Portero__Findings *findings, const struct leak_rules *rules,
                       const void *body, size_t length, bool whole);
void findings_delete(Portero__Findings *findings);

/* The rest is for a request that got a credential. */

/* Whether to leave out a header that the capsule sent. */
bool outbound_strips(const Portero__Credential *credential, const char *name);

/* Appends the header lines to add, each with its CRLF. */
void outbound_add_headers(const Portero__Credential *credential, struct buf *head);

/* Rewrites the whole body if `credential->ask_usage`; call it before stating its length. */
void outbound_rewrite(const Portero__Credential *credential, struct buf *body);

/* A refusal in the form that the model SDKs show, to be sent with status 403 and these headers. */
#define REFUSAL_HEADERS "Content-Type: application/json\r\nX-Should-Retry: false\r\n"
void outbound_refusal(struct buf *body, const char *outcome, const char *message);
