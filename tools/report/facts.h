/* A run's records, sorted out for a report: each attempt with all that followed it. */
#pragma once

#include "broker/query/reader.h"

/* The part of a report that an attempt belongs in. */
enum topic {
    TOPIC_NONE, /* a routine look for an optional file, or a folder that was listed */
    TOPIC_FILE_READ,
    TOPIC_OTHER_READ,
    TOPIC_FILE_WRITE,
    TOPIC_DATA_WRITE,
    TOPIC_SENT,
    TOPIC_MODEL,
    TOPIC_RAN,
    TOPIC_REFUSED,
    TOPIC_COUNT,
};

struct act {
    Record view; /* the attempt, with its final outcome and its causes */
    const Portero__Result *result;
    uint64_t times;
    enum topic topic;
};

/* It borrows the records of a bundle's reader. */
struct facts {
    struct reader *reader;
    const char *run;
    const Record *start, *end;
    struct act *acts; /* by seq */
    size_t act_count;
    const Record **notes; /* every record that is no part of an act */
    size_t note_count;
};

int facts_gather(struct facts *facts, struct reader *bundle, const char *run, struct fault *fault);
void facts_free(struct facts *facts);

/* Attempts that differ in nothing but their time, as the first of them. */
struct groups {
    struct group {
        const struct act *act;
        uint64_t times;
    } * items;
    size_t count;
};

typedef bool act_test(const struct act *act, const void *context);

/* By target, those of one folder together. */
struct groups groups_of(const struct facts *facts, act_test *test, const void *context);
struct groups groups_on(const struct facts *facts, enum topic topic);
void groups_by_concern(struct groups *groups); /* what a passage led to first, then by seq */
const struct act *groups_find(const struct groups *groups, ProtobufCBinaryData target);
size_t groups_count_targets(const struct groups *groups);
void groups_free(struct groups *groups);
#define AUTO_GROUPS __attribute__((cleanup(groups_free)))

bool is_suspect(const Portero__Trigger *trigger); /* its source holds instructions to the agent */
/* The same, or content and not the user named where something was sent, or what was refused. */
bool is_of_concern(const struct act *act);
int bytes_compare(ProtobufCBinaryData left, ProtobufCBinaryData right);
ProtobufCBinaryData target_of(const Record *record);
ProtobufCBinaryData folder_of(ProtobufCBinaryData path); /* with its last slash */
