#include "proto/blob.h"

#include <sodium.h>

struct blob blob_of(const void *bytes, size_t length)
{
    struct blob blob = {.bytes = bytes, .length = length};
    crypto_hash_sha256(blob.sha256, length ? bytes : "", length);
    return blob;
}
