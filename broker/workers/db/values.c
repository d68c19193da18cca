#include "broker/workers/db/values.h"

#include <jansson.h>
#include <math.h>
#include <sodium.h>
#include <stdio.h>

#include "proto/json_values.h"

static int bind_blob(sqlite3_stmt *statement, int index, const json_t *value)
{
    const json_t *text = json_object_get(value, "base64");
    size_t size = json_string_length(text), length = 0;
    AUTO_FREE uint8_t *bytes = xcalloc(size, 1);

    if (!json_is_string(text) || json_object_size(value) != 1 ||
        sodium_base642bin(bytes, size, json_string_value(text), size, NULL, &length, NULL,
                          sodium_base64_VARIANT_ORIGINAL) < 0)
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
    json_error_t error = {0};
    json_auto_t *values =
        *json ? json_loads(json, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error) : json_array();

    if (!values)
        return fail(fault, "the parameters must be a JSON array or object: %s, at byte %d",
                    error.text, error.position);
    if (json_is_array(values) && json_array_size(values) != (size_t)count)
        return fail(fault, "the statement has %d parameters, but %zu values were given", count,
                    json_array_size(values));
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
    for (int column = 0; column < sqlite3_column_count(statement); column++) {
        const char *name = sqlite3_column_name(statement, column);
        char *unique = xstrdup(name ? name : "");

        while (list_has(names, unique)) {
            AUTO_FREE char *taken = unique;
            unique = xformat("%s:%d", taken, column);
        }
        list_take(names, unique);
    }
}

/* The fewest digits that read back as the same number. SQLite has infinities, but no NaN. */
static void add_real(struct buf *out, const char *name, double number)
{
    char digits[32];

    for (int count = 15; count <= 17; count++) {
        snprintf(digits, sizeof(digits), "%.*g", count, number);
        if (strtod(digits, NULL) == number)
            break;
    }
    AUTO_FREE char *text = isinf(number)
                               ? xstrdup(number < 0 ? "-9e999" : "9e999")
                               : xformat("%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
    json_add_raw(out, name, text, strlen(text));
}

static void add_blob(struct buf *out, const char *name, const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    AUTO_FREE char *encoded = xcalloc(size, 1);

    if (length)
        sodium_bin2base64(encoded, size, bytes, length, sodium_base64_VARIANT_ORIGINAL);
    json_begin_object(out, name);
    json_add_text(out, "base64", encoded);
    json_end_object(out);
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
        add_blob(out, name, bytes, bytes ? (size_t)sqlite3_column_bytes(statement, column) : 0);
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
