/* portero-inspect's two jobs. Both are pure, and write their answer to `json`. */
#pragma once

#include "tools/console/serve.h"

/* POST /api/run: the acta that these steps would get under this grant. */
enum status inspect_simulate(const void *body, size_t length, struct buf *json);

/* A source as an array of pieces: the passage marked, and what was hidden spelt out. */
void inspect_reveal(const Portero__Inspection__Source *source, struct buf *json);
