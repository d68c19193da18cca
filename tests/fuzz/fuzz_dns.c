/* A datagram for a capsule's name server. The name is printable, and the answer repeats the
 * question and is never itself taken for one. */
#include "broker/workers/proxy/dns.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const addresses[] = {"127.80.0.1", ""};
    struct dns_query query, again;

    if (!dns_parse(&query, data, size))
        return 0;
    for (const char *at = query.name; *at; at++)
        require(*at > ' ' && *at <= '~');
    for (size_t i = 0; i < COUNT(addresses); i++) {
        AUTO_BUF struct buf reply = BUF(2 * (size_t)NS_PACKETSZ);

        dns_answer(&reply, &query, ns_r_noerror, addresses[i]);
        require(!reply.failed && reply.length >= query.length && query.length <= size);
        require(memcmp(reply.data + NS_HFIXEDSZ, data + NS_HFIXEDSZ, query.length - NS_HFIXEDSZ) ==
                0);
        require(!dns_parse(&again, reply.data, reply.length));
    }
    return 0;
}
