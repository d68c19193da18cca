/* How a secret's value is presented to a web server. Pure. */
#pragma once

#include "broker/shared/locked.h"
#include "proto/keys.pb-c.h"

/* Git's routes take Basic authentication where others take Bearer. */
struct locked header_value(const Portero__Credential *credential);
