/* How a secret's value is presented to a web server. Pure. */
#pragma once

#include "broker/secrets/stored.h"

const char *header_name(const Portero__Secret *settings);

/* `path` is the request's: git's routes take Basic authentication where others take Bearer. */
struct locked header_value(const Portero__Secret *settings, const struct locked *value,
                           const char *path);
