/* The system broker's state folder, which root makes and the service account owns. */
#pragma once

#include "broker/daemon/config.h"

int state_check(const struct config *config, struct fault *fault); /* it need not exist yet */
int state_prepare(const struct config *config, struct fault *fault);
