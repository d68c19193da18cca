/* The URL of a PostgreSQL database in a grant. */
#pragma once

#include "broker/policy/grant.h"

/* Sets `url` and `server`. A fault never repeats the text, which may hold a password. */
int database_parse_url(struct database *database, const char *text, struct fault *fault);
