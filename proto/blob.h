/* Content that records name by its hash, and that can be erased while the tree still verifies. */
#pragma once

#include "proto/base.h"

enum {
    SHA256_SIZE = 32
};

struct blob {
    uint8_t sha256[SHA256_SIZE];
    const void *bytes;
    size_t length;
};

struct blob blob_of(const void *bytes, size_t length);
