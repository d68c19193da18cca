/* The name server of each capsule. It knows only what the broker says, and asks no other server, so
 * a name that a capsule makes up carries nothing out. */
#pragma once

#include "broker/workers/proxy/session.h"

void names_open(struct proxy *proxy, uint32_t capsule, int socket); /* takes the bound UDP socket */
void names_close(struct proxy *proxy, uint32_t capsule);
void names_take_verdict(struct proxy *proxy,
                        const Portero__Verdict *verdict); /* if it is for one */
