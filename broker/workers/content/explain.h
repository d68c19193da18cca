/* A run's documents, each with whose words it holds and when it came. Adds to the analysis where a
 * target first appeared, and which tool result took a passage to the model. Pure, like it. */
#pragma once

#include "broker/workers/content/analysis.h"
#include "proto/worker_content.pb-c.h"

struct library;

struct library *library_new(void) NEVER_NULL;
struct analysis *library_analysis(struct library *library); /* to add the document itself to */
void library_note(struct library *library, const Portero__ContentOrder__Add *add);
void library_forget(struct library *library, uint64_t id);

struct explanation {
    struct findings findings;
    uint64_t result_ids[MAX_FINDINGS]; /* for each, a tool's result that repeats it, or 0 */
    Portero__Trigger__Origin origin;
    struct findings first; /* the words that are the origin, unless `findings` has better */
};

void library_explain(struct library *library, const Portero__ContentOrder__Ask *ask,
                     struct explanation *explanation);
void explanation_free(struct explanation *explanation);
