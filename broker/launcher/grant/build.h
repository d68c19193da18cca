/* Putting a grant together in memory. The loader and the launcher do; the broker never does. */
#pragma once

#include "broker/policy/guard.h"

struct grant *grant_new(const struct grant_site *site);
struct grant_entry *grant_add_entry(struct grant *grant, const char *name);
void scope_init(struct scope *scope, const char *written, const struct grant_site *site);
void scope_copy(struct scope *copy, const struct scope *scope);

void grant_free(struct grant *grant);

static inline void grant_release(struct grant **grant)
{
    grant_free(*grant);
}
#define AUTO_GRANT __attribute__((cleanup(grant_release)))

void grant_entry_free(struct grant_entry *entry); /* what it owns, not the entry itself */
void guards_free(struct guards *guards);

/* Adds a folder found at the start, such as a linked worktree's repository, for reading and
 * writing. Jails that have the agent's file rules get it too. Entry pointers go stale. */
void grant_add_folder(struct grant *grant, const char *real, bool writable);

/* Compiles `deny`, `protect` and the built-in rules of the grant, its jails and its `within`, in
 * place of any guards that they had. */
void grant_build_guards(struct grant *grant);

/* Hides a database's file and its sidecars from the file tools. */
void grant_guard_database(struct grant *grant, const struct scope *file);

/* False if no rule can match anything below this folder, so that a walk may pass it by. */
bool guard_looks_below(const struct grant *grant, const char *folder);
