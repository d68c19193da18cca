#include "broker/workers/db/values.h"

#include <math.h>

#include "broker/workers/db/rows.h"
#include "proto/json_values.h"

static int bind_blob(sqlite3_stmt *statement, int index, const json_t *value)
{
    size_t length;
    AUTO_FREE uint8_t *bytes = rows_read_blob(value, &length);

    if (!bytes)
        return SQLITE_MISMATCH;
    return sqlite3_bind_blob64(statement, index, bytes, length, SQLITE_TRANSIENT);
}

static int bind_value(sqlite3_stmt *statement, int index, const json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_NULL:
        return sqlite3_bind_null(statement, index);
    case JSON_TRUE:
    case JSON_FALSE:
        return sqlite3_bind_int(statement, index, json_is_true(value));
    case JSON_INTEGER:
        return sqlite3_bind_int64(statement, index, json_integer_value(value));
    case JSON_REAL:
        return sqlite3_bind_double(statement, index, json_real_value(value));
    case JSON_STRING:
        return sqlite3_bind_text64(statement, index, json_string_value(value),
                                   json_string_length(value), SQLITE_TRANSIENT, SQLITE_UTF8);
    default:
        return bind_blob(statement, index, value);
    }
}

/* A name may be given with or without its ':', '@' or '$'. */
static const json_t *value_for(sqlite3_stmt *statement, int index, const json_t *values)
{
    const char *name = sqlite3_bind_parameter_name(statement, index);

    if (json_is_array(values))
        return json_array_get(values, (size_t)index - 1);
    const json_t *value = name ? json_object_get(values, name) : NULL;
    return value || !name ? value : json_object_get(values, name + 1);
}

int values_bind(sqlite3_stmt *statement, const char *json, struct fault *fault)
{
    int count = sqlite3_bind_parameter_count(statement);
    json_auto_t *values = rows_read_parameters(json, count, fault);

    if (!values)
        return -1;
    for (int index = 1; index <= count; index++) {
        const json_t *value = value_for(statement, index, values);
        const char *name = sqlite3_bind_parameter_name(statement, index);
        if (!value)
            return fail(fault, "no value was given for parameter %d (%s)", index,
                        name ? name : "it has no name, so give an array");
        if (bind_value(statement, index, value) != SQLITE_OK)
            return fail(fault,
                        "parameter %d must be null, a boolean, a number, a string or "
                        "{\"base64\": TEXT}",
                        index);
    }
    return 0;
}

void values_name_columns(sqlite3_stmt *statement, struct list *names)
{
    for (int column = 0; column < sqlite3_column_count(statement); column++)
        rows_name_column(names, sqlite3_column_name(statement, column));
}

/* SQLite has infinities, but no NaN. */
static void add_real(struct buf *out, const char *name, double number)
{
    AUTO_FREE char *digits = rows_digits(number);
    AUTO_FREE char *text = isinf(number)
                               ? xstrdup(number < 0 ? "-9e999" : "9e999")
                               : xformat("%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
    json_add_raw(out, name, text, strlen(text));
}

static void add_value(struct buf *out, const char *name, sqlite3_stmt *statement, int column)
{
    int type = sqlite3_column_type(statement, column);

    if (type == SQLITE_INTEGER) {
        json_add_int(out, name, sqlite3_column_int64(statement, column));
    } else if (type == SQLITE_FLOAT) {
        add_real(out, name, sqlite3_column_double(statement, column));
    } else if (type == SQLITE_TEXT) {
        const void *text = sqlite3_column_text(statement, column);
        json_add_bytes(out, name, text, text ? (size_t)sqlite3_column_bytes(statement, column) : 0);
        out->failed |= !text;
    } else if (type == SQLITE_BLOB) {
        const void *bytes = sqlite3_column_blob(statement, column);
        rows_add_blob(out, name, bytes,
                      bytes ? (size_t)sqlite3_column_bytes(statement, column) : 0);
    } else {
        json_add_null(out, name);
    }
}

void values_add_row(struct buf *out, sqlite3_stmt *statement, const struct list *names)
{
    json_begin_object(out, NULL);
    for (size_t column = 0; column < names->count && !out->failed; column++)
        add_value(out, names->items[column], statement, (int)column);
    json_end_object(out);
    buf_add_byte(out, '\n');
}
