/* The ranges are those of IANA's special-purpose address registries. */
#include "broker/workers/proxy/address.h"

#include <arpa/inet.h>

#include "proto/text.h"

struct range {
    uint8_t prefix[16];
    unsigned bits;
};

static const struct range mapped = {{[10] = 0xff, 0xff}, 96};
static const struct range nat64 = {{0, 0x64, 0xff, 0x9b}, 96};
static const struct range six_to_four = {{0x20, 0x02}, 16};
static const struct range global_unicast = {{0x20}, 3};
static const struct range loopback_or_unspecified = {{0}, 127};

static const struct range private_v4[] = {
    {{10}, 8},            /* private */
    {{100, 64}, 10},      /* carrier-grade NAT */
    {{169, 254}, 16},     /* link-local, with the clouds' metadata services */
    {{172, 16}, 12},      /* private */
    {{192, 0, 0}, 24},    /* protocol assignments */
    {{192, 0, 2}, 24},    /* documentation */
    {{192, 88, 99}, 24},  /* 6to4 relays */
    {{192, 168}, 16},     /* private */
    {{198, 18}, 15},      /* benchmarks */
    {{198, 51, 100}, 24}, /* documentation */
    {{203, 0, 113}, 24},  /* documentation */
    {{224}, 3},           /* multicast, reserved and broadcast */
    /* Azure's host agent: public on paper, but local to each virtual machine. */
    {{168, 63, 129, 16}, 32},
};

/* Within global unicast; nothing outside it is public. */
static const struct range private_v6[] = {
    {{0x20, 0x01}, 23},             /* protocol assignments, with Teredo */
    {{0x20, 0x01, 0x0d, 0xb8}, 32}, /* documentation */
    {{0x3f, 0xff}, 20},             /* documentation */
};

static bool within(const uint8_t *bytes, const struct range *range)
{
    unsigned whole = range->bits / 8, rest = range->bits % 8;

    return memcmp(bytes, range->prefix, whole) == 0 &&
           (rest == 0 || (bytes[whole] ^ range->prefix[whole]) >> (8 - rest) == 0);
}

static enum address_class classify_by(const uint8_t *bytes, const struct range *private,
                                      size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (within(bytes, &private[i]))
            return ADDRESS_PRIVATE;
    return ADDRESS_PUBLIC;
}

static enum address_class classify_v4(const uint8_t *bytes)
{
    if (bytes[0] == 127 || bytes[0] == 0)
        return ADDRESS_THIS_MACHINE;
    return classify_by(bytes, private_v4, COUNT(private_v4));
}

enum address_class address_classify(const struct address *address)
{
    const uint8_t *bytes = address->bytes;

    if (within(bytes, &mapped) || within(bytes, &nat64))
        return classify_v4(bytes + 12);
    if (within(bytes, &six_to_four))
        return classify_v4(bytes + 2);
    if (within(bytes, &loopback_or_unspecified))
        return ADDRESS_THIS_MACHINE;
    if (!within(bytes, &global_unicast))
        return ADDRESS_PRIVATE;
    return classify_by(bytes, private_v6, COUNT(private_v6));
}

bool address_in_network(const struct address *address, const char *network)
{
    AUTO_FREE char *text = xstrndup(network, strcspn(network, "/"));
    const char *slash = strchr(network, '/');
    uint64_t width = strchr(text, ':') ? 128 : 32, bits = width;
    struct address base;
    struct range range;

    if (!address_parse(&base, text) || (slash && !text_to_number(slash + 1, width, &bits)))
        return false;
    memcpy(range.prefix, base.bytes, sizeof(range.prefix));
    range.bits = (unsigned)(128 - width + bits);
    return within(address->bytes, &range);
}

bool address_permitted(const Portero__Route *route, const struct address *address,
                       enum address_class class)
{
    if (class == ADDRESS_THIS_MACHINE && route->not_this_machine)
        return false;
    if (class == ADDRESS_PUBLIC || route->any_address)
        return true;
    for (size_t i = 0; i < route->n_named; i++)
        if (address_in_network(address, route->named[i]))
            return true;
    return false;
}

bool address_parse(struct address *address, const char *text)
{
    memcpy(address->bytes, mapped.prefix, sizeof(address->bytes));
    return inet_pton(AF_INET, text, address->bytes + 12) == 1 ||
           inet_pton(AF_INET6, text, address->bytes) == 1;
}

bool address_from_socket(struct address *address, const struct sockaddr *from)
{
    memcpy(address->bytes, mapped.prefix, sizeof(address->bytes));
    if (from->sa_family == AF_INET)
        memcpy(address->bytes + 12, &((const struct sockaddr_in *)from)->sin_addr, 4);
    else if (from->sa_family == AF_INET6)
        memcpy(address->bytes, &((const struct sockaddr_in6 *)from)->sin6_addr, 16);
    return from->sa_family == AF_INET || from->sa_family == AF_INET6;
}

socklen_t address_to_socket(const struct address *address, uint16_t port, union socket_address *to)
{
    if (within(address->bytes, &mapped)) {
        to->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&to->v4.sin_addr, address->bytes + 12, 4);
        return sizeof(to->v4);
    }
    to->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&to->v6.sin6_addr, address->bytes, 16);
    return sizeof(to->v6);
}

void address_text(const struct address *address, char text[INET6_ADDRSTRLEN])
{
    if (within(address->bytes, &mapped))
        inet_ntop(AF_INET, address->bytes + 12, text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, address->bytes, text, INET6_ADDRSTRLEN);
}
