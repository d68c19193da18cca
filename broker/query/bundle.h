/* Runs as a file that proves itself offline. docs/evidence.md gives the format. */
#pragma once

#include <stdio.h>

#include "broker/query/proof.h"
#include "broker/query/reader.h"

enum {
    BUNDLE_MAX_RUNS = 10000,
    BUNDLE_ID_SIZE = 64,
};

enum bundle_content {
    BUNDLE_NO_CONTENT,
    BUNDLE_EVIDENCE,    /* what triggers cite, and what people were asked */
    BUNDLE_ALL_CONTENT, /* whatever a record names */
    BUNDLE_DIALOGUE,    /* the evidence, and what the user and a model said; a report's */
};

/* Proves the records against `checkpoint`, or against the latest if that is NULL. */
int bundle_write(struct reader *reader, const struct list *runs, const char *checkpoint,
                 enum bundle_content content, FILE *out, struct fault *fault);

/* Appends the bundle that a report is made of. */
int bundle_pack(struct reader *reader, const struct list *runs, struct buf *out,
                struct fault *fault);

struct bundle_report {
    char key[KEY_TEXT_SIZE];
    struct checkpoint checkpoint;
    uint64_t records, blobs;
    struct bundle_run {
        char id[BUNDLE_ID_SIZE];
        uint64_t first_seq;
        bool started, ended; /* whether it has the run's first and last record */
    } * runs;
    size_t run_count;
};

void bundle_report_free(struct bundle_report *report); /* also after a failure */
#define AUTO_BUNDLE_REPORT __attribute__((cleanup(bundle_report_free)))

/* Trusts nothing that it reads. `key` and `checkpoint` come from elsewhere, and may be NULL. */
int bundle_verify(FILE *in, const char *key, const char *checkpoint, struct bundle_report *report,
                  struct fault *fault);

/* Verifies all of it against its own key, and then reads as a store that holds nothing else. The
 * records that its queries show last until it is closed. */
struct reader *bundle_open(FILE *in, const char *name, struct bundle_report *report,
                           struct fault *fault);
