/* What the files of this folder share, and nobody else needs. */
#pragma once

#include "broker/policy/guard.h"
#include "broker/shared/spot.h"

/* grant.c */
struct grant *grant_new(const struct grant_site *site);
struct grant_entry *grant_add_entry(struct grant *grant, const char *name);
void scope_init(struct scope *scope, const char *written, const struct grant_site *site);
void scope_copy(struct scope *copy, const struct scope *scope);
bool scope_is_relative(const struct scope *scope);

/* parse.c: adds one document to a grant, leaving `extends` to the caller. */
enum layer_kind {
    LAYER_AGENT,
    LAYER_BOUND, /* under `within` */
    LAYER_JAIL,
};
int grant_read(struct grant *grant, const struct spot *object, enum layer_kind kind);
int read_name(const struct spot *object, const char *key, char **name);
int read_word(const struct spot *spot, void *list);
int read_scope(const struct spot *spot, struct scope *scope, const struct grant_site *site);

/* entry.c */
int read_entry(const struct spot *object, void *grant);

/* finish.c: once every layer is read. The second repeats its checks on resolved paths. */
int grant_finish(struct grant *grant, struct fault *fault);
int grant_check_bounds(const struct grant *grant, struct fault *fault);
int grant_check_default(const struct grant *grant, const char *home, struct fault *fault);
bool lists_equal(const struct list *a, const struct list *b);

/* resolve.c: by their paths as written; grant_settle() adds where those lead. */
void grant_guard_databases(struct grant *grant);

/* narrow.c */
int grant_check_within(const struct grant *inner, const struct grant *outer, struct fault *fault);

/* guard.c */
void guards_build(struct grant *grant);
void guards_index(struct guards *guards); /* again, after their bases were resolved */
void guards_free(struct guards *guards);
struct scope *guards_base(struct guards *guards, size_t index); /* NULL past the last */

/* builtin.c: NULL-terminated patterns. */
extern const char *const builtin_deny[], *const builtin_deny_files[], *const builtin_protect[];
bool builtin_spares(const char *name);
