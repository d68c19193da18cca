/* portero-inspect's jobs. Each is pure, and writes its answer to the buffer. */
#pragma once

#include "tools/console/serve.h"

/* POST /api/run: the acta that these steps would get under this grant. */
enum status inspect_simulate(const void *body, size_t length, struct buf *json);

/* A source as an array of pieces: the passage marked, and what was hidden spelt out. */
void inspect_reveal(const Portero__Inspection__Source *source, struct buf *json);

/* These two end the process on a fault, whose words portero-serve passes on. */
void inspect_report(const Portero__Inspection *inspection, struct buf *html);
void inspect_conversation(const Portero__Inspection *inspection, struct buf *json);
