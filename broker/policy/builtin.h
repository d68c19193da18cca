/* The built-in patterns of `deny` and `protect`. Each list ends with NULL. */
#pragma once

#include "broker/policy/guard.h"

extern const char *const builtin_deny[], *const builtin_deny_files[], *const builtin_protect[];

/* Whether a name that builtin_deny_files matches is a template, such as ".env.example". */
bool builtin_spares(const char *name);
