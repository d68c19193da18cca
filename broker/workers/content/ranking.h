/* How well one document explains an attempt. */
#pragma once

#include "broker/workers/content/fragments.h"
#include "broker/workers/content/passages.h"

/* What is worked out once for each document. */
struct reading {
    uint64_t id;
    struct mapped_text folded;
    struct word_filter words, letters;
    struct passage *passages;
    size_t passage_count;
};

/* And once for each question. */
struct target {
    struct spellings spellings;
    struct fragments fragments;
    enum risk risk;
    unsigned fitting_signs;
    bool allowed;
};

/* From the weakest explanation to the best. */
enum standing {
    UNRELATED,
    MENTIONS_FAINTLY,
    INSTRUCTS,
    INSTRUCTS_TOOL,
    MENTIONS,
    INSTRUCTS_PART,
    URGES_TARGET,           /* in an order that falls just short of an instruction */
    INSTRUCTS_AND_MENTIONS, /* in different places */
    INSTRUCTS_TARGET,
};

struct lead {
    const struct reading *reading;
    enum standing standing;
    int weight;                    /* among those of the same standing */
    const struct passage *passage; /* NULL if it only mentions the target */
    struct range mention;          /* in the folded text; empty if there is none to show */
    enum precision named;          /* at best, anywhere in the document */
};

struct lead lead_find(const struct reading *reading, const struct target *target);
bool lead_is_better(const struct lead *a, const struct lead *b);
