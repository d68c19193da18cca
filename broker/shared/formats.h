/* The well-known key formats. Only ones with a telling prefix are listed, because a false hit
 * refuses a request. */
#pragma once

#include "broker/shared/leak.h"

enum {
    FORMAT_LOOKS_BACK = 32,   /* bytes before a key that bear on it */
    FORMAT_LOOKS_AHEAD = 2048 /* bytes from its start that are enough to tell */
};

/* Sets a bit for the first two bytes of each format, as `first | second << 8`. */
void formats_index(uint8_t starts[65536 / 8]);

/* Whether a key starts at bytes[at]. */
bool formats_match(const uint8_t *bytes, size_t length, size_t at, struct leak *leak);
