/* Whether the stored secrets, their marks and this month's ledgers are sound. It changes nothing.
 */
#pragma once

#include "proto/fault.h"

/* `state` is the open state folder. The fault names the first problem and its fix. */
int secrets_check(int state, struct fault *fault);
