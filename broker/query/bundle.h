/* One run as a file that proves itself offline. docs/evidence.md gives the format. */
#pragma once

#include <stdio.h>

#include "broker/query/proof.h"
#include "broker/query/reader.h"

enum bundle_content {
    BUNDLE_NO_CONTENT,
    BUNDLE_EVIDENCE,    /* what triggers name, and what people were asked */
    BUNDLE_ALL_CONTENT, /* every snapshot too */
};

/* Proves the records against `checkpoint`, or against the latest if that is NULL. */
int bundle_write(struct reader *reader, const char *run, const char *checkpoint,
                 enum bundle_content content, FILE *out, struct fault *fault);

struct bundle_report {
    char run[64], key[KEY_TEXT_SIZE];
    struct checkpoint checkpoint;
    uint64_t records, blobs;
    bool started, ended; /* whether it has the run's first and last record */
};

/* Trusts nothing that it reads. `key` and `checkpoint` come from elsewhere, and may be NULL. */
int bundle_verify(FILE *in, const char *key, const char *checkpoint, struct bundle_report *report,
                  struct fault *fault);
