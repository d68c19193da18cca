/* Inclusion proofs, and checking keys and checkpoints that come from outside. Pure functions. */
#pragma once

#include "broker/record/checkpoint.h"

struct checkpoint {
    uint64_t size;
    struct hash root;
};

static inline bool hash_equal(struct hash hash, const void *bytes)
{
    return memcmp(hash.bytes, bytes, SHA256_SIZE) == 0;
}

/* The leaves from `from` up to, but without, `to`. */
struct span {
    uint64_t from, to;
};

/* The subtrees whose roots prove leaf `index` in a tree of `size`, from the root down. */
size_t tree_path(uint64_t index, uint64_t size, struct span path[TREE_MAX_HEIGHT]);

/* `proof` goes from the leaf up, as RFC 6962 has it. */
bool tree_includes(struct hash root, uint64_t size, uint64_t index, struct hash leaf,
                   const struct hash *proof, size_t count);

int verifier_parse(struct verifier *verifier, const char *text, struct fault *fault);

/* The parts of a signed note, whose first `length` bytes are what is signed. */
bool note_is_signed_by(const struct verifier *verifier, const char *text, size_t length);
bool tree_parse(struct checkpoint *tree, const char *size, const char *root);

/* Trusts nothing in `text`. Signatures by other keys, such as a witness's, are passed over. */
int checkpoint_open(struct checkpoint *checkpoint, const char *text,
                    const struct verifier *verifier, struct fault *fault);
