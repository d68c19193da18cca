/* Whether LMDB's data file is safe to map. LMDB trusts the file's length and its two meta pages,
 * and dies of SIGBUS where they lie, so they are first read here with pread(). The layouts are
 * those of its data format 1, and nothing in the file is trusted. */
#pragma once

#include "proto/base.h"

enum {
    BRANCH_PAGE = 1,
    OVERFLOW_NODE = 1,
    MAX_DEPTH = 8,
};

struct page_header {
    size_t number;
    uint16_t unused, flags, lower, upper; /* the offsets of its nodes follow, up to `lower` */
};

struct node_header {
    uint32_t child;
    uint16_t flags, key_size; /* the key follows, then the value or its overflow page's number */
};

struct meta {
    struct page_header header;
    uint32_t magic, version;
    size_t address, map_size;
    struct {
        uint32_t page_size;
        uint16_t flags, depth;
        size_t counts[4], root;
    } free, main;
    size_t last_page, commit;
};

struct pages {
    uint64_t commit;   /* the last transaction's id; 0 if there was none */
    bool ends_in_hole; /* its last pages are free and were never written */
    size_t length;     /* of all its pages */
};

/* Returns NULL, or what is wrong with the file. */
const char *pages_check(int fd, struct pages *pages);
bool pages_read_meta(int fd, struct meta *meta);
#define LMDB_MAGIC 0xbeefc0de /* in each meta page, and at the start of the lock file */
