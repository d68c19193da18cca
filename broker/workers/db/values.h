/* Between JSON and SQLite's values. A blob is {"base64": TEXT} in both directions. */
#pragma once

#include <sqlite3.h>

#include "proto/buf.h"
#include "proto/fault.h"

/* `json` is an array, an object by parameter name, or empty. Every parameter needs a value. */
int values_bind(sqlite3_stmt *statement, const char *json, struct fault *fault);

/* The columns' names, all different: a second "id" becomes "id:1". */
void values_name_columns(sqlite3_stmt *statement, struct list *names);

/* Appends the current row as one line. */
void values_add_row(struct buf *out, sqlite3_stmt *statement, const struct list *names);
