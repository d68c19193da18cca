/* The few lines that end a run: what was refused, and what it left that deserves a look. */
#pragma once

#include "broker/core/attempt.h"

void summary_add_refusal(struct run *run, const struct attempt *attempt);

/* Also records it. */
void summary_add_appeared(struct run *run, const char *path);

/* Git was started, which explains nothing by itself if its repository is out of sight. */
void summary_add_git(struct run *run);

/* Empty if there is nothing to say. The caller frees it. */
char *summary_text(struct run *run);
