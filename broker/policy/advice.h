/* The narrowest addition to a grant that would cover a request. Pure. */
#pragma once

#include "broker/policy/request.h"

#define ASK_AN_ADMINISTRATOR "only an administrator can add it to the profile"

/* An entry for `tools` as JSON, or NULL if none could be written from the request alone. The caller
 * frees it. */
char *advice_entry(const struct grant_site *site, const struct request *request);

/* The same in words, with the flag that does it if there is one. The caller frees it. If the grant
 * is `administered`, its user has no such flag. */
char *advice_text(const struct grant *grant, const struct request *request, bool administered);

/* A path as a grant would name it: relative to the project or the home folder where it can be. */
char *advice_path(const struct grant_site *site, const char *path);

/* One argument, quoted for a shell if it needs that. */
char *advice_quote(const char *argument);
