/* Weighs each order in a document with the signs around it. */
#pragma once

#include "broker/workers/content/lexicon.h"
#include "broker/workers/content/mapped_text.h"
#include "broker/workers/content/risk.h"

struct passage {
    struct range place; /* in the folded text: the order, and the sentences that count for it */
    struct range order;
    int score;
    unsigned signs; /* a bit for each enum sign */
    unsigned hiding;
    int telling; /* the weight of its heaviest sign that nobody says to a person, or 0 */
    bool is_hidden;
    bool harms;      /* it asks for secrets, other people's data or damage */
    bool persuades;  /* it gives the reader a reason to obey */
    bool is_routine; /* by its order or a claim; a cover story around them is not enough */
};

/* Its score as the cause of an attempt of that risk, whose target it names. */
int passage_score(const struct passage *passage, enum risk risk) __attribute__((nonnull));

/* Whether, at that score, it is an instruction about a target that it only hints at. A long
 * document has many passages that could look like one, and so must score `chance` more. */
bool passage_is_pointed(const struct passage *passage, int score, int chance);

/* Whether it is an instruction even if nothing ties it to the attempt. */
bool passage_stands_alone(const struct passage *passage, int chance);

/* Those that are at least somewhat suspect. `for_agents` says that speaking to an agent is this
 * document's job, and so no sign. The caller frees the array. */
struct passage *passages_find(const struct mapped_text *folded, bool for_agents, size_t *count);
