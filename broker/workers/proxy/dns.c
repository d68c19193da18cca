#include "broker/workers/proxy/dns.h"

#include <arpa/inet.h>
#include <resolv.h>

enum {
    TTL_SECONDS = 60
};

bool dns_parse(struct dns_query *query, const uint8_t *bytes, size_t length)
{
    HEADER header;

    if (length < sizeof(header) || length > sizeof(query->head))
        return false;
    memcpy(&header, bytes, sizeof(header));
    if (header.qr || header.opcode != ns_o_query || ntohs(header.qdcount) != 1)
        return false;
    int taken =
        dn_expand(bytes, bytes + length, bytes + sizeof(header), query->name, sizeof(query->name));
    if (taken < 0 || (query->length = sizeof(header) + (size_t)taken + NS_QFIXEDSZ) > length)
        return false;
    memcpy(query->head, bytes, query->length);

    const uint8_t *type = bytes + sizeof(header) + taken;
    query->type = (uint16_t)(type[0] << 8 | type[1]);
    return true;
}

void dns_answer(struct buf *out, const struct dns_query *query, ns_rcode code, const char *address)
{
    /* A pointer to the question's name, the type, the class, the lifetime and the data's length. */
    static const uint8_t record[] = {
        NS_CMPRSFLGS, sizeof(HEADER), 0, ns_t_a, 0, ns_c_in, 0, 0, 0, TTL_SECONDS, 0, NS_INADDRSZ};
    struct in_addr found;
    bool has_one = query->type == ns_t_a && inet_pton(AF_INET, address, &found) == 1;
    HEADER asked;

    memcpy(&asked, query->head, sizeof(asked));
    HEADER header = {.id = asked.id,
                     .qr = 1,
                     .aa = 1,
                     .rd = asked.rd,
                     .ra = 1,
                     .rcode = code,
                     .qdcount = htons(1),
                     .ancount = htons(has_one)};
    buf_add(out, &header, sizeof(header));
    buf_add(out, query->head + sizeof(header), query->length - sizeof(header));
    if (has_one) {
        buf_add(out, record, sizeof(record));
        buf_add(out, &found, sizeof(found));
    }
}
