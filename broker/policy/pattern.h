/* One gitignore-style pattern, compiled. Pure. */
#pragma once

#include "broker/policy/grant.h"

struct pattern {
    struct scope base; /* the literal folder where it starts; no path if it starts anywhere */
    struct list parts; /* the globs for what follows `base`; "**" is any number of names */
    bool only_folders, only_files;
};

/* `text`, without any "!" or anchor, starts at `root`, which is taken literally, or anywhere if
 * that is NULL. With `follow`, leading literal names go into `base`, so links among them get
 * resolved. */
void pattern_compile(struct pattern *pattern, const char *root, const char *text, bool follow);
void pattern_free(struct pattern *pattern);

/* Whether it matches that very path; `name` is the path's last component. */
bool pattern_matches(const struct pattern *pattern, const char *path, const char *name,
                     bool is_folder);
bool pattern_may_match_below(const struct pattern *pattern, const char *folder);

enum {
    SIEVE_SLOTS = 512
};

/* Rules out most names in a time that does not grow with the number of patterns: a Bloom filter for
 * plain names, and the first and last byte for globs. Pattern N owns bit N % 64. */
struct sieve {
    uint64_t names[SIEVE_SLOTS], first[256], last[256];
    /* For globs that may end in any byte. In `last`, one that shared its bit with a glob that may
     * start with any would pass every name. */
    uint64_t starts[256];
};

void sieve_add(struct sieve *sieve, const struct pattern *pattern, size_t number);
uint64_t sieve_pass(const struct sieve *sieve, const char *name); /* the bits that may match */
