/* Whether what a grant reaches lies within the site policy. Its other rules and its settings are in
 * the grant by now; see tools/grant/site.h. */
#pragma once

#include "broker/policy/request.h"

struct site_bounds {
    struct grant *rules; /* NULL if the host has no site policy */
    struct list bounded; /* the tools (and "env") that may reach only what `rules` lists */
};

/* Once, before the checks. */
void site_bounds_resolve(struct site_bounds *site);

/* The grant is resolved. Its jails are checked too, and a sub-agent is no wider than it. */
int site_check_grant(const struct site_bounds *site, const struct grant *grant,
                     struct fault *fault);

/* Whether a capsule may be shown this real path for the sake of its programs. */
bool site_shows_program(const struct site_bounds *site, const char *path);

/* A user's own rules for programs can show a folder, copy a file and pass a variable. */
bool site_allows_user_rules(const struct site_bounds *site);

/* What a person would add to a live run. */
int site_check_addition(const struct site_bounds *site, const struct grant_entry *addition,
                        struct fault *fault);
