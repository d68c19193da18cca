/* A grant in plain words. */
#pragma once

#include <stdio.h>

#include "tools/grant/load.h"

void explain_grant(const struct grant *grant);

/* One line for a person, with whatever could steer a terminal escaped. */
void explain_line(FILE *out, int indent, const char *format, ...) PRINTF(3, 4);

/* Where a grant would be used by this user, from `folder`. The caller frees all three paths. */
int explain_site(struct grant_site *site, const char *folder, struct fault *fault);
void explain_site_free(struct grant_site *site);
#define AUTO_SITE __attribute__((cleanup(explain_site_free)))
