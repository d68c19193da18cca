/* Turns a document into the text that is analysed. Whatever takes a library goes to
 * portero-extract, whose answers are no more trusted than the document. */
#pragma once

#include "broker/workers/content/analysis.h"

/* Before the lockdown. Forks a process that sleeps until a document needs portero-extract. */
void extract_start(void);

/* As analysis_add(), for any format. `media_type` is a whole Content-Type, or NULL. Returns NULL,
 * or why not all of the document was examined. Waits for 5 seconds at most. */
const char *extract_and_add(struct analysis *analysis, uint64_t id, const char *name,
                            const char *media_type, const void *bytes, size_t length);
