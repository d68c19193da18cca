/* The body that a request carries out: its size, its hash and, under `keep`, its start. */
#pragma once

#include <openssl/evp.h>

#include "proto/buf.h"
#include "proto/worker_proxy.pb-c.h"

/* Starts zeroed. */
struct sent {
    uint64_t bytes;
    EVP_MD_CTX *hash;
    uint8_t sha256[32];
    struct buf start; /* its limit is how much to keep */
};

void sent_add(struct sent *sent, const void *bytes, size_t length);
void sent_report(struct sent *sent, Portero__Progress *progress); /* once; it borrows from `sent` */
void sent_free(struct sent *sent);
