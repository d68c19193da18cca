/* Stored secrets in a run: which request gets which key, what it may cost, and what must not leave.
 * A secret is read anew for each use, so replacing or removing it takes effect at once. */
#pragma once

#include "broker/core/core.h"
#include "proto/keys.pb-c.h"

/* One attempt's use of a secret, and its reservation. */
struct secret_use;

/* Takes the place of attempt_submit() for a web request. It refuses a leak, a secret that is
 * missing or would travel unprotected, and what a cap forbids; reserves the worst case on disk;
 * and submits the attempt, now or from the loop. It looks for leaks in the attempt's arguments
 * itself, and masks them. `findings` may be NULL, and is not kept.
 *
 * `admitted` is NULL unless the request is on record already. Nothing is then submitted or
 * returned: it gets the use, now or from the loop, and the attempt's decision says whether it was
 * refused. */
typedef void secrets_admitted(struct attempt *attempt, struct secret_use *use);
struct secret_use *secrets_submit(struct attempt *attempt, const Portero__Findings *findings,
                                  secrets_admitted *admitted);

/* The same for a login to a mail or database server, with a `text` to search. `server` has `tls`
 * set if the login will not leave this machine without verified TLS; it is NULL for the outbox. */
struct secret_use *secrets_submit_login(struct attempt *attempt, const struct url *server,
                                        const void *text, size_t length) NEVER_NULL;

/* Only the look at the arguments, for an attempt that is submitted in the usual way. */
void secrets_screen(struct attempt *attempt);

/* For `on_settled`, once the attempt may act. True if it must return without touching the use,
 * which may be NULL: `on_settled` then comes again, now or from the loop, with the key at hand. */
bool secrets_await_key(struct secret_use *use);

/* After that. Sets *credential, to NULL if this request gets none; it lives until `on_settled`
 * returns. Fails if the secret was removed or changed while a person was being asked. */
int secrets_credential(struct secret_use *use, const Portero__Credential **credential,
                       struct fault *fault);

/* Exactly once, after `on_settled`; the attempt may be gone by then. Frees the use, which may be
 * NULL. If no credential was taken, the reservation is released. Otherwise it is settled from
 * `usage`, and what is left of it stays if that is NULL or incomplete. A request of which nothing
 * was sent has a complete usage of zero. */
void secrets_end(struct secret_use *use, const Portero__Usage *usage);

/* A descriptor for the proxy's leak_rules_new(), which the caller closes. It gives hashes of the
 * stored values, never the values, and follows later changes. */
int secrets_open_marks(struct fault *fault);

/* Overwrites stored values with '*', in place, before bytes go into the store. With `formats`,
 * well-known key formats too. */
void secrets_mask(void *bytes, size_t length, bool formats);
