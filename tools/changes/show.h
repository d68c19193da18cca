/* A set as a list, as JSON and as a count. Every path is an agent's choice, and is escaped. */
#pragma once

#include "tools/changes/set.h"

void show_list(const struct set *set, const struct list *paths, bool json);

/* Whether a list has this change of the set, and then its members for an open JSON object. */
bool show_is_listed(const struct set *set, size_t index, bool *conflict);
void show_members(struct buf *out, const struct set *set, const Change *change, bool conflict);

/* "2 added, 1 deleted". A folder counts only where nothing in it does. Returns the total. */
size_t show_count(struct buf *out, Change *const *changes, size_t count);

/* The closing lines of a run, on standard error. */
void show_summary(const struct set *set);

/* A heading and the first of its lines on standard error, unless there are none. */
void show_lines(const char *heading, const struct list *lines, size_t most);
void show_gaps(const struct set *set);

const char *set_flag(const struct set *set); /* " --system" or "" */
