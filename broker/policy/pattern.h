/* One gitignore-style pattern, compiled. Pure. */
#pragma once

#include "broker/policy/grant.h"

struct pattern {
    struct scope base; /* the literal folder where it starts; no path if it starts anywhere */
    struct list parts; /* the globs for what follows `base`; "**" is any number of names */
    bool only_folders, only_files;
};

#define GLOB_SPECIAL "*?[]\\"
bool glob_is_literal(const char *glob);
bool glob_is_choice(const char *glob);

/* Whether it matches that very path; `name` is the path's last component. */
bool pattern_matches(const struct pattern *pattern, const char *path, const char *name,
                     bool is_folder);
