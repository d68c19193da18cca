/* A launch that the system broker turned down: a profile that is not the caller's, an attempt to
 * widen one, or anything else that kept it from starting. It is an attempt of no run. */
#pragma once

#include "broker/core/core.h"

/* Waits until it is on disk, or cannot be. It counts against the caller's share of the store. */
void refused_run_record(const struct run *run, const Portero__Terms *terms, const char *why);
