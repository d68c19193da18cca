/* Paths may be anyone's. A collision of hashes only costs a comparison with the pattern. */
#include "broker/shared/sieve.h"

static uint32_t extend(uint32_t hash, char byte)
{
    hash = (hash + 1 + (uint8_t)(byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte)) * 0x9e3779b1U;
    return hash ^ hash >> 16;
}

void sieve_add(struct sieve *sieve, const char *key, size_t rule)
{
    uint32_t hash = 0;

    for (; *key; key++) {
        hash = extend(hash, *key);
        sieve->starts_a_key[hash / 8 % COUNT(sieve->starts_a_key)] |= 1U << hash % 8;
    }
    uint32_t *bucket = &sieve->buckets[hash % COUNT(sieve->buckets)];
    *APPEND(sieve->keys, sieve->key_count) = (struct sieve_key){hash, (uint32_t)rule, *bucket};
    *bucket = (uint32_t)sieve->key_count;
}

static void collect(const struct sieve *sieve, uint32_t hash, struct sieve_key **found,
                    size_t *count)
{
    for (size_t i = 0; i < *count; i++)
        if ((*found)[i].hash == hash)
            return;
    for (uint32_t at = sieve->buckets[hash % COUNT(sieve->buckets)]; at;
         at = sieve->keys[at - 1].next)
        if (sieve->keys[at - 1].hash == hash)
            *APPEND(*found, *count) = sieve->keys[at - 1];
}

size_t sieve_pass(const struct sieve *sieve, const char *path, size_t names,
                  struct sieve_key **found)
{
    const char *end = path + strlen(path), *start = end;
    size_t count = 0;

    *found = NULL;
    while (start > path && names)
        names -= *--start == '/';
    for (; start <= end; start++) {
        uint32_t hash = 0;
        for (const char *at = start; at <= end; at++) {
            hash = extend(hash, *(at < end ? at : "/"));
            if (!(sieve->starts_a_key[hash / 8 % COUNT(sieve->starts_a_key)] >> hash % 8 & 1))
                break;
            collect(sieve, hash, found, &count);
        }
    }
    return count;
}
