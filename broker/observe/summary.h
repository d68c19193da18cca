/* Collects what `portero run` says at the end: what was refused, and what deserves a look. */
#pragma once

#include "broker/core/core.h"

void summary_add_refusal(const struct attempt *attempt);
void summary_add_probe(const char *path);            /* a routine one, for what the host has */
void summary_add_stray(const char *path, int files); /* made, or removed, outside every scope */
void summary_add_appeared(const char *path);         /* also records it */

/* Git was started, which explains nothing by itself if its repository is out of sight. */
void summary_add_git(void);
