#include "broker/workers/db/values.h"

#include <jansson.h>
#include <math.h>
#include <sodium.h>
#include <stdio.h>

#include "proto/text.h"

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
        AUTO_BUF struct buf quoted = BUF(64 * MIB);

        text_json(&quoted, name, name ? strlen(name) : 0);
        size_t stem = quoted.length - 1;
        while (!quoted.failed && list_has(names, buf_text(&quoted))) {
            buf_truncate(&quoted, stem);
            stem += (size_t)snprintf(NULL, 0, ":%d", column);
            buf_format(&quoted, ":%d\"", column);
        }
        list_add(names, buf_text(&quoted));
    }
}

/* The fewest digits that read back as the same number. SQLite has infinities, but no NaN. */
static void add_real(struct buf *out, double number)
{
    char text[32];

    if (isinf(number)) {
        buf_add_text(out, number < 0 ? "-9e999" : "9e999");
        return;
    }
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof(text), "%.*g", digits, number);
        if (strtod(text, NULL) == number)
            break;
    }
    buf_format(out, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

static void add_blob(struct buf *out, const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);

    buf_add_text(out, "{\"base64\":\"");
    char *room = (char *)buf_reserve(out, size);
    if (room && length) {
        sodium_bin2base64(room, size, bytes, length, sodium_base64_VARIANT_ORIGINAL);
        buf_commit(out, size - 1);
    }
    buf_add_text(out, "\"}");
}

static void add_value(struct buf *out, sqlite3_stmt *statement, int column)
{
    int type = sqlite3_column_type(statement, column);

    if (type == SQLITE_INTEGER) {
        buf_format(out, "%lld", sqlite3_column_int64(statement, column));
    } else if (type == SQLITE_FLOAT) {
        add_real(out, sqlite3_column_double(statement, column));
    } else if (type == SQLITE_TEXT) {
        const void *text = sqlite3_column_text(statement, column);
        text_json(out, text, text ? (size_t)sqlite3_column_bytes(statement, column) : 0);
        out->failed |= !text;
    } else if (type == SQLITE_BLOB) {
        const void *bytes = sqlite3_column_blob(statement, column);
        add_blob(out, bytes, bytes ? (size_t)sqlite3_column_bytes(statement, column) : 0);
    } else {
        buf_add_text(out, "null");
    }
}

void values_add_row(struct buf *out, sqlite3_stmt *statement, const struct list *names)
{
    for (size_t column = 0; column < names->count; column++) {
        buf_add_byte(out, column ? ',' : '{');
        buf_add_text(out, names->items[column]);
        buf_add_byte(out, ':');
        add_value(out, statement, (int)column);
    }
    buf_add_text(out, "}\n");
}
