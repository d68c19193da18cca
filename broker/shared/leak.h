/* Finding keys in bytes: well-known formats, and stored values by their hashes. A net for
 * accidents, not a boundary: any encoding that it does not know gets through. */
#pragma once

#include "broker/shared/marks.h"
#include "proto/buf.h"

struct leak_rules {
    int marks_file;
    struct marks marks;
    uint8_t starts[65536 / 8];
};

struct leak {
    const char *what; /* "a GitHub token"; valid until the rules are next used */
    bool stored;      /* a stored secret's value, rather than a format */
    uint64_t offset;
    size_t length;
    size_t shown;     /* how many of its first bytes are only the format's prefix */
    const char *home; /* the domains that issue such keys, between spaces; or NULL */
};

/* Takes `marks`, from secrets_open_marks(), or -1 for formats alone. Needs only lseek and read. */
struct leak_rules *leak_rules_new(int marks) NEVER_NULL;
void leak_rules_free(struct leak_rules *rules);

/* Takes up secrets that were set or removed since. */
void leak_rules_refresh(struct leak_rules *rules);

/* The first leak that starts at or after `from`. */
bool leak_find(const struct leak_rules *rules, const void *bytes, size_t length, size_t from,
               struct leak *leak);

/* Overwrites each leak with '*', but for its prefix. Returns how many there were. */
size_t leak_mask(const struct leak_rules *rules, void *bytes, size_t length, bool formats);
