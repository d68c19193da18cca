/* The value of --connect-to, which means what it means to curl. Pure. */
#pragma once

#include "proto/launch.pb-c.h"

/* NULL unless it is HOST1:PORT1:HOST2:PORT2, where any part may be empty. Free it with wire_free().
 */
Portero__ConnectTo *connect_to_parse(const char *text);
