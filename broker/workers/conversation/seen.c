#include "broker/workers/conversation/seen.h"

#include <search.h>
#include <sodium.h>

enum {
    MAX_SEEN = 1 << 20
};

static void *tree;
static size_t count;

struct seen_key seen_extend(struct seen_key before, struct span text)
{
    struct seen_key key;

    crypto_shorthash_siphashx24(key.bytes, (const uint8_t *)text.start, text.length, before.bytes);
    return key;
}

/* The first key is secret, so that nobody can write a message that passes for an earlier one. */
struct seen_key seen_kind(const char *kind)
{
    static struct seen_key secret;

    if (sodium_is_zero(secret.bytes, sizeof(secret.bytes)))
        randombytes_buf(secret.bytes, sizeof(secret.bytes));
    return seen_extend(secret, (struct span){kind, strlen(kind)});
}

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct seen_key));
}

bool seen_has(struct seen_key key)
{
    return tfind(&key, &tree, compare);
}

bool seen_add(struct seen_key key)
{
    if (seen_has(key))
        return false;
    if (count == MAX_SEEN)
        seen_clear();
    count++;
    if (!tsearch(memcpy(xcalloc(1, sizeof(key)), &key, sizeof(key)), &tree, compare))
        die("out of memory");
    return true;
}

void seen_clear(void)
{
    tdestroy(take_pointer(&tree), free);
    count = 0;
}
