/* Which addresses a name may lead to. Pure. */
#pragma once

#include <netinet/in.h>

#include "proto/base.h"
#include "proto/worker_proxy.pb-c.h"

/* An IPv4 address is kept in its IPv4-mapped form. */
struct address {
    uint8_t bytes[16];
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE, /* any range that is not routed on the Internet */
    ADDRESS_THIS_MACHINE,
};

bool address_parse(struct address *address, const char *text);
bool address_from_socket(struct address *address, const struct sockaddr *from);
socklen_t address_to_socket(const struct address *address, uint16_t port, union socket_address *to);
void address_text(const struct address *address, char text[INET6_ADDRSTRLEN]);

/* `network` is an address with an optional /BITS. */
bool address_in_network(const struct address *address, const char *network);

enum address_class address_classify(const struct address *address);

/* `class` is the address's own, or ADDRESS_THIS_MACHINE if one of our interfaces has it. */
bool address_permitted(const Portero__Route *route, const struct address *address,
                       enum address_class class);
