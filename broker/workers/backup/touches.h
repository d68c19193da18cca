/* From what a call is about to do, to every path that it may change. */
#pragma once

#include "proto/worker_backup.pb-c.h"

void touches_handle(const Portero__Touches *batch);
