/* Copies the harmless part of a package manager's settings. Only keys that are named come along, so
 * whatever is misread is left out. Comments are left out too. Pure. */
#pragma once

#include "proto/buf.h"

struct settings_filter {
    struct list allowed, reported; /* patterns of keys, as SECTION.KEY; the second wins */
    struct buf kept;
    size_t kept_count;
    struct list dropped; /* keys that are reported, or that were allowed and lost something */
};

bool settings_knows_format(const char *format);
void settings_filter(struct settings_filter *filter, const char *format, const char *text);
void settings_filter_free(struct settings_filter *filter);

/* A copy in which no URL has a user or password; NULL if one has a token that cannot be cut out. */
char *settings_without_credentials(const char *text);
