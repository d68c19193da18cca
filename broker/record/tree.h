/* The Merkle tree of RFC 6962, as pure functions. */
#pragma once

#include "broker/record/store.h"

enum {
    TREE_MAX_HEIGHT = 64
};

struct hash {
    uint8_t bytes[SHA256_SIZE];
};

static inline struct hash hash_at(const void *bytes)
{
    struct hash hash;
    memcpy(hash.bytes, bytes, SHA256_SIZE);
    return hash;
}

struct hash tree_leaf(const void *bytes, size_t length);
struct hash tree_parent(struct hash left, struct hash right);

/* All that appending needs: the root of a full subtree for each bit of `size`, largest first. */
struct frontier {
    uint64_t size;
    size_t count;
    struct hash roots[TREE_MAX_HEIGHT];
};

/* Adds a full subtree of 2^height leaves, which must divide `size`. */
void frontier_push(struct frontier *frontier, struct hash root, unsigned height);
struct hash frontier_root(const struct frontier *frontier);
