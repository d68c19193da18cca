/* Reading a document's values, with faults that say where in it something is wrong. */
#pragma once

#include "broker/shared/document.h"

/* A value and the way to it, such as tools[0].scope. Each lives on its reader's stack. */
struct spot {
    json_t *value; /* NULL if it is absent */
    const struct spot *parent;
    const char *key; /* NULL in an array; at the top, the document's origin */
    size_t index;
    struct fault *fault;
};

struct spot spot_key(const struct spot *object, const char *key);

char *spot_way(const struct spot *spot); /* "ORIGIN: PATH"; the caller frees it */

/* Fills in the fault as "ORIGIN: PATH: ...". */
void spot_report(const struct spot *spot, const char *format, ...) PRINTF(2, 3);
#define spot_fail(...) (spot_report(__VA_ARGS__), -1)

/* `known` is words with spaces between. Points at the one that `word` may be a slip for, or NULL.
 */
const char *word_nearest(const char *word, const char *known);

/* `what` is "key" or the like. Suggests the nearest. */
int spot_fail_unknown(const struct spot *spot, const char *what, const char *word,
                      const char *known);
int spot_check_keys(const struct spot *object, const char *known);

/* An absent value is no fault, and leaves the result as it was. */
int spot_bool(const struct spot *object, const char *key, bool *result);
int spot_number(const struct spot *spot, uint64_t least, uint64_t most, uint64_t *result);
const char *spot_string(const struct spot *spot); /* not empty; NULL after a fault */

/* Calls `read` on each element of the list under `key`, if there is one. With no key, `object`
 * is the list. */
typedef int spot_reader(const struct spot *element, void *result);
int spot_each(const struct spot *object, const char *key, spot_reader *read, void *result);
