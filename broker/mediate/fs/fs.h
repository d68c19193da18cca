/* What the file tools share. */
#pragma once

#include "broker/mediate/call.h"

/* A handler's `prepare`: puts where the path really leads into the request. */
bool fs_resolve(struct call *call);

/* Takes the file, and ends the call. */
void drop_begin(struct call *call, int file);
