/* What the SQLite and PostgreSQL workers have in common: parameters from JSON, rows as JSON Lines,
 * and the answer to the broker. A blob is {"base64": TEXT} in both directions. */
#pragma once

#include <jansson.h>

#include "proto/buf.h"
#include "proto/fault.h"
#include "proto/worker_db.pb-c.h"

#define READ_ONLY_RULE "db.query is read-only; changing a database takes db.write"

enum {
    MAX_VALUE = 16 * 1024 * 1024
};

/* An object, or an array of `count` values. `json` may be empty. */
json_t *rows_read_parameters(const char *json, int count, struct fault *fault);
uint8_t *rows_read_blob(const json_t *value, size_t *length); /* NULL if it is none */

/* Adds the next column's name, made different from the others: a second "id" becomes "id:1". */
void rows_name_column(struct list *names, const char *name);
void rows_add_blob(struct buf *out, const char *name, const void *bytes, size_t length);
char *rows_digits(double number); /* the fewest that read back as the same number */

int rows_fail_too_large(const Portero__DbStatement *asked, struct fault *fault);
int rows_send(const struct buf *rows, Portero__DbReply *reply);
