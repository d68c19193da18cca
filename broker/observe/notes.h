/* The one way for portero-sources to add to the record. It can explain this run's attempts, and can
 * neither decide nor speak of another run. */
#pragma once

#include "broker/core/core.h"
#include "proto/worker_note.pb-c.h"

void notes_allow_ref(uint64_t seq); /* an attempt of this run is on record */

/* Records it, unless it is not what a worker may say. */
bool notes_add(const struct run *run, const Portero__WorkerNote *note);

/* Only its blobs, for the record that the caller adds next. */
void notes_add_blobs(const Portero__WorkerNote *note);
