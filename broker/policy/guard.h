/* `deny` and `protect`: the grant's patterns, the built-in ones, and single paths that Portero
 * adds. Pure. Paths are absolute, clean and free of symbolic links. */
#pragma once

#include "broker/policy/pattern.h"
#include "broker/shared/sieve.h"

enum guard_kind {
    GUARD_NONE,
    GUARD_PROTECT, /* read-only */
    GUARD_DENY,    /* hidden; wins over protect */
};

struct guard {
    enum guard_kind kind;
    const char *rule; /* such as `deny ".env" (built-in)`; lives as long as the grant */
    bool built_in;
    bool liftable; /* a scope that names the path would lift it */
};

struct guard_rule {
    char *root, *glob; /* what `pattern` was compiled from; not in the broker */
    struct pattern pattern;
    struct guard guard;
    bool negated;
};

struct guards {
    struct guard_rule *rules;
    size_t count;
    size_t based; /* the rules up to here have their bases resolved with the grant's scopes */
    struct sieve sieve;
};

/* The strictest rule on `path` or on any folder above it. */
struct guard guard_path(const struct grant *grant, const char *path, bool is_folder);

bool guard_is_far(const struct grant *grant,
                  const char *path); /* a quick sign that no rule bears on it */

/* Only the rules on `path` itself. The walk over a project calls this once for each file, so the
 * usual answer must cost next to nothing. `name` points to the last component, within `path`. */
struct guard guard_entry(const struct grant *grant, const char *path, const char *name,
                         bool is_folder);

/* Whether the path lies among installed packages or git's objects, where no built-in name counts.
 */
bool guard_in_bulk_folder(const struct grant *grant, const char *path);

/* Guards one literal path and all below it, in the grant and its jails. A scope that names that
 * very path lifts the guard only if it is `liftable`. */
void guard_add(struct grant *grant, const char *path, enum guard_kind kind, const char *rule,
               bool liftable);

/* Whether the path is, or lies in, a usual place for credentials, whatever a grant says. */
bool guard_looks_secret(const char *path);
