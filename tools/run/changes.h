/* The change set of a run, as `portero run` sees it. The work is that of portero-changes, which a
 * run that changed nothing never starts. */
#pragma once

#include <stdbool.h>

struct run_changes {
    int git_index; /* that of the run's folder, as it was before the run; or -1 */
    char *id;      /* of the set, once the run has ended and has one */
};

/* Before the run. Ends the process if a bound on kept contents is not a number. */
void run_changes_begin(struct run_changes *changes, const char *cwd);

/* Once the capsule is gone. Returns false if the set could not be completed, which was said. */
bool run_changes_finish(struct run_changes *changes, const char *run, bool quiet);

/* Ends the process with `status`. On a terminal, first asks what to do with a stage that waits. */
_Noreturn void run_changes_exit(const struct run_changes *changes, int status, bool quiet);
