#pragma once

#include "proto/buf.h"
#include "proto/fault.h"

int filter_build_basic(struct buf *out, struct fault *fault);
