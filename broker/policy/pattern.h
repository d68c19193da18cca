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

enum {
    SIEVE_SLOTS = 512
};

/* Rules out most names in a time that does not grow with the number of patterns: a Bloom filter for
 * plain names, and the first and last byte for globs. Pattern N owns SIEVE_BIT(N). */
struct sieve {
    uint64_t names[SIEVE_SLOTS], first[256], last[256];
    /* For globs that may end in any byte. In `last`, one that shared its bit with a glob that may
     * start with any would pass every name. */
    uint64_t starts[256];
};

#define SIEVE_BIT(number) (UINT64_C(1) << ((number) % 64))

/* Returns the name's length. It ends at any byte of `ends`. */
size_t sieve_add_name(struct sieve *sieve, const char *name, const char *ends, uint64_t bit);
uint64_t sieve_pass(const struct sieve *sieve, const char *name); /* the bits that may match */
