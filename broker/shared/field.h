/* Reading a document's values, with faults that say where in it something is wrong. */
#pragma once

#include "broker/shared/document.h"

/* A value and its path in the document, such as tools[0].scope. Each lives on its reader's stack.
 */
struct field {
    json_t *value; /* NULL if it is absent */
    const struct field *parent;
    const char *key; /* NULL in an array; at the top, the document's origin */
    size_t index;
    struct fault *fault;
};

struct field field_key(const struct field *object, const char *key);

char *field_path(const struct field *field); /* "ORIGIN: PATH"; the caller frees it */

/* Fills in the fault as "ORIGIN: PATH: ...". */
void field_report(const struct field *field, const char *format, ...) PRINTF(2, 3);
#define field_fail(...) (field_report(__VA_ARGS__), -1)

/* `known` is words with spaces between. Points at the one that `word` may be a slip for, or NULL.
 */
const char *word_nearest(const char *word, const char *known);

/* `what` is "key" or the like. Suggests the nearest. */
int field_fail_unknown(const struct field *field, const char *what, const char *word,
                       const char *known);
int field_check_keys(const struct field *object, const char *known);

/* An absent value is no fault, and leaves the result as it was. */
int field_bool(const struct field *object, const char *key, bool *result);
int field_number(const struct field *field, uint64_t least, uint64_t most, uint64_t *result);
const char *field_string(const struct field *field); /* not empty; NULL after a fault */

/* Calls `read` on each element of the list under `key`, if there is one. With no key, `object`
 * is the list. */
typedef int field_reader(const struct field *element, void *result);
int field_each(const struct field *object, const char *key, field_reader *read, void *result);
