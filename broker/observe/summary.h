/* Collects what `portero run` says at the end: what was refused, and what deserves a look. */
#pragma once

#include "broker/core/core.h"

void summary_add_refusal(const struct attempt *attempt);
void summary_add_path(Portero__Note__Kind kind, const char *path);
void summary_add_appeared(const char *path); /* also records it */

/* Git was started, which explains nothing by itself if its repository is out of sight. */
bool summary_add_git(void);                              /* true the first time */
void summary_record(const char *path, const char *note); /* of a write that the witness saw */
