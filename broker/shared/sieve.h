/* Finds the few rules that may match a path, in a time that does not grow with their number. Pure.
 *
 * A rule has keys: texts of which one is part of "/FOLDER/NAME/", the last two names of any path
 * that it matches. Case is ignored. */
#pragma once

#include "proto/base.h"

struct sieve {
    uint8_t starts_a_key[8192]; /* a bit, by the hash of a text */
    uint32_t buckets[1024];     /* by the same: a place in `keys`, counted from 1 */
    struct sieve_key {
        uint32_t hash, rule, next;
    } * keys;
    size_t key_count;
};

void sieve_add(struct sieve *sieve, const char *key, size_t rule);
/* Returns how many of the keys are in the path's last `names`. The caller frees *found. */
size_t sieve_pass(const struct sieve *sieve, const char *path, size_t names,
                  struct sieve_key **found);
