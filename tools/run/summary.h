/* The few lines that end a run: what was refused, and what it left that deserves a look. */
#pragma once

#include "proto/buf.h"
#include "tools/run/notes.h"

/* `flag` is what a `portero` command needs after its name to reach the run's store. */
/* `last_words` is the end of the standard error of a command that failed, or NULL. */
void summary_write(struct buf *out, const Portero__Summary *summary, const struct notes *notes,
                   const Portero__Launch *launch, const char *run, const char *flag,
                   const char *last_words);
