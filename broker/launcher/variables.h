/* Lists of NAME=VALUE. */
#pragma once

#include "proto/base.h"

const char *variable_find(char *const *environment, size_t count, const char *name); /* or NULL */
void variable_set(struct list *environment, const char *name, const char *value);
bool variable_matches(const struct list *patterns, const char *name);
