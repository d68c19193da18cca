/* The built-in patterns of `protect`, ended by NULL. */
#pragma once

extern const char *const builtin_protect[];
