#include "broker/record/tree.h"

#include <sodium.h>

struct hash tree_leaf(const void *bytes, size_t length)
{
    crypto_hash_sha256_state state;
    struct hash hash;

    crypto_hash_sha256_init(&state);
    crypto_hash_sha256_update(&state, (uint8_t[]){0}, 1);
    crypto_hash_sha256_update(&state, bytes, length);
    crypto_hash_sha256_final(&state, hash.bytes);
    return hash;
}

struct hash tree_parent(struct hash left, struct hash right)
{
    uint8_t joined[1 + 2 * SHA256_SIZE] = {1};
    struct hash hash;

    memcpy(joined + 1, left.bytes, SHA256_SIZE);
    memcpy(joined + 1 + SHA256_SIZE, right.bytes, SHA256_SIZE);
    crypto_hash_sha256(hash.bytes, joined, sizeof(joined));
    return hash;
}

void frontier_push(struct frontier *frontier, struct hash root, unsigned height)
{
    for (uint64_t carry = frontier->size >> height; carry & 1; carry >>= 1)
        root = tree_parent(frontier->roots[--frontier->count], root);
    frontier->roots[frontier->count++] = root;
    frontier->size += (uint64_t)1 << height;
}

struct hash frontier_root(const struct frontier *frontier)
{
    struct hash root;

    if (frontier->count == 0) {
        crypto_hash_sha256(root.bytes, (const uint8_t *)"", 0);
        return root;
    }
    root = frontier->roots[frontier->count - 1];
    for (size_t i = frontier->count - 1; i-- > 0;)
        root = tree_parent(frontier->roots[i], root);
    return root;
}
