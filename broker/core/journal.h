/* The broker's way into the store. What arrives in one turn of the loop shares one commit. */
#pragma once

#include "broker/core/run.h"
#include "broker/record/store.h"

/* `fault` is NULL if the record is on disk. Always called from the loop, in the order added. */
typedef void journal_done(void *context, uint64_t seq, const struct fault *fault);

/* Copies the record and fills in `run`, `agent` and, if it is 0, `time_ns`. */
void journal_commit(struct run *run, const Portero__Record *record, journal_done *done,
                    void *context);

/* The same, but it rides along with the next commit, within 100 ms. `done` may be NULL. If it is
 * dropped, a `gap` record says so. */
void journal_note(struct run *run, const Portero__Record *record, journal_done *done,
                  void *context);

/* Notes what came of the attempt `seq`. */
void journal_result(struct run *run, uint64_t seq, const Portero__Result *result);

/* Copies a blob, which is on disk no later than any record added after it. */
void journal_blob(struct run *run, const struct blob *blob);

/* Counts a witness record that is not even tried, for the next `gap` record. */
void journal_drop(struct run *run);
void journal_note_gap(struct run *run); /* if anything was dropped */

int journal_open(struct run *run, struct fault *fault);

/* Commits what waits, now. */
void journal_flush(struct run *run);
