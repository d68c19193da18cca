/* How one thing that a grant allows stands to one of another grant. When in doubt, it is not
 * contained. Pure. */
#pragma once

#include "broker/policy/grant.h"

/* One thing that an entry allows: the `index` of its own list. */
struct item {
    const struct grant_entry *entry;
    size_t index;
};

enum relation {
    APART,
    OVERLAPS,
    CONTAINS,
};

size_t item_count(const struct grant_entry *entry);
const char *item_text(struct item item);
enum relation item_relate(struct item outer, struct item inner); /* of comparable entries */

bool entries_comparable(const struct grant_entry *outer, const struct grant_entry *inner);
bool entry_as_strict(const struct grant_entry *inner, const struct grant_entry *outer);

/* For mail to recipients that `outer` has: fills in the sender and server, where they are missing.
 */
void entry_take_sender(struct grant_entry *inner, const struct grant_entry *outer);

bool lists_equal(const struct list *a, const struct list *b);
bool same_text(const char *a, const char *b); /* either may be NULL */
