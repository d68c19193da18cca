/* As much of DNS as a capsule's own name server needs: one question in, at most one address out. */
#pragma once

#include <arpa/nameser.h>

#include "proto/buf.h"

struct dns_query {
    uint8_t head[NS_PACKETSZ]; /* the header and the question, which an answer repeats */
    size_t length;
    uint16_t type;
    char name[NS_MAXDNAME]; /* printable ASCII, with other bytes as \DDD */
};

/* False for anything but a standard query with one question. */
bool dns_parse(struct dns_query *query, const uint8_t *bytes, size_t length);

/* `address` is an IPv4 address as text, or empty. */
void dns_answer(struct buf *out, const struct dns_query *query, ns_rcode code, const char *address);
