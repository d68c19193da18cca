/* A waiting question, for a person. All of it is shown, escaped, and wrapped behind a margin, so
 * that nothing in a value can pass for a field or a prompt. */
#pragma once

#include "broker/query/live.h"

void show_question(struct buf *out, const Portero__Question *question, size_t width);

/* Only the request, from its frozen JSON. */
void show_request(struct buf *out, const char *frozen, size_t width);

/* Its id, tool and the start of its argument, on one line. */
void show_summary(struct buf *out, const Portero__Question *question);

size_t show_width(void); /* of the terminal on stdout, or SIZE_MAX */
