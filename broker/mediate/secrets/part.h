/* What the files of this folder share. */
#pragma once

#include "broker/mediate/secrets/secrets.h"
#include "broker/shared/leak.h"
#include "proto/keyring.pb-c.h"

/* secrets.c */
const struct leak_rules *secrets_rules(void);                    /* up to date */
uint32_t secrets_capsule_number(const struct capsule *capsule);  /* as the keyring knows it */
bool secrets_named(const struct grant *grant, const char *name); /* any, for NULL */

/* keyring.c. `done` is called exactly once, perhaps at once, and the answer does not outlive it. If
 * the keyring is gone or has stalled, the answer has only an `error`. */
typedef void keyring_done(void *context, const Portero__FromKeyring *answer);
int keyring_start(const struct run *run, const Portero__KeyringSetup *setup, struct fault *fault);
void keyring_ask(Portero__ToKeyring *request, keyring_done *done, void *context);
const Portero__FromKeyring *keyring_placeholders(void); /* the latest; NULL without a keyring */
void keyring_stop(void);

/* use.c */
bool secrets_in_use(void);

/* screen.c. Whether the findings or the attempt's arguments hold a leak, which is then refused and
 * masked. Headers that `credential` has stripped do not count. */
bool screen_attempt(struct attempt *attempt, const Portero__Findings *findings,
                    const Portero__Credential *credential);
bool screen_may_refuse(const struct attempt *attempt, const Portero__Findings *findings);
