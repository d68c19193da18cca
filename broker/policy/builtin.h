/* The built-in patterns of `deny`. Each list ends with NULL. */
#pragma once

#include "broker/policy/guard.h"

extern const char *const builtin_deny[], *const builtin_deny_files[];

/* Whether a name that builtin_deny_files matches is a template, such as ".env.example". */
bool builtin_spares(const char *name);

/* The folder of the downloaded package that `path` lies below, if built-in rules spare it there. */
char *builtin_package_of(const char *path);
