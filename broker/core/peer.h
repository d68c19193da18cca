/* Who is at the other end of an operator connection, by the kernel's word. */
#pragma once

#include <sys/stat.h>

#include "proto/base.h"

/* NULL if the peer is the owner of `live` and outside every capsule; otherwise why it is refused.
 * `proof` is the descriptor that it sent, or -1. */
const char *peer_objection(int socket, int live, int proof);

/* "name (uid N)" from /etc/passwd, or "uid N". */
char *peer_name(uid_t uid);
