/* What the files of this folder share. */
#pragma once

#include "broker/mediate/secrets/secrets.h"
#include "broker/secrets/ledger.h"
#include "broker/secrets/stored.h"
#include "broker/shared/leak.h"

const struct leak_rules *secrets_rules(void); /* up to date */

/* Exactly one of the two is not NULL, and neither outlives the call. */
typedef void fetch_done(void *context, const struct locked *value, const char *problem);

/* The value of a secret that has a command: at once if it was fetched lately, else from the loop.
 */
void fetch_value(const char *name, const Portero__Secret *settings, fetch_done *done,
                 void *context);

/* Whether the findings or the attempt's arguments hold a leak, which is then refused and masked.
 * Headers that `credential` has stripped do not count. */
bool screen_attempt(struct attempt *attempt, const Portero__Findings *findings,
                    const Portero__Credential *credential);
