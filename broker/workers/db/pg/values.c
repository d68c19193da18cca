#include "broker/workers/db/pg/values.h"

#include "broker/workers/db/rows.h"
#include "proto/json_values.h"

/* The numbers of built-in types never change. */
enum {
    TYPE_BOOL = 16,
    TYPE_BYTEA = 17,
    TYPE_INT8 = 20,
    TYPE_INT2 = 21,
    TYPE_INT4 = 23,
    TYPE_OID = 26,
    TYPE_JSON = 114,
    TYPE_FLOAT4 = 700,
    TYPE_FLOAT8 = 701,
    TYPE_NUMERIC = 1700,
    TYPE_JSONB = 3802,
};

static char *text_of(const json_t *value, Oid type);

static char *array_literal(const json_t *array)
{
    AUTO_BUF struct buf literal = BUF(MAX_VALUE);
    const json_t *item;
    size_t i;

    buf_add_byte(&literal, '{');
    json_array_foreach (array, i, item) {
        bool is_bare = json_is_array(item) || json_is_null(item);
        AUTO_FREE char *text = json_is_null(item) ? xstrdup("NULL") : text_of(item, 0);
        if (!text)
            return NULL;
        buf_format(&literal, "%s%s", i ? "," : "", is_bare ? text : "\"");
        for (const char *at = text; !is_bare && *at; at++)
            buf_format(&literal, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
        buf_add_text(&literal, is_bare ? "" : "\"");
    }
    return buf_add_byte(&literal, '}') ? xstrdup(buf_text(&literal)) : NULL;
}

/* NULL for a string with a NUL, which the server's text cannot hold. */
static char *text_of(const json_t *value, Oid type)
{
    const char *string = json_string_value(value);

    if (string)
        return strlen(string) == json_string_length(value) ? xstrdup(string) : NULL;
    if (json_is_real(value))
        return rows_digits(json_real_value(value));
    if (json_is_array(value) && type != TYPE_JSON && type != TYPE_JSONB)
        return array_literal(value);
    return json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
}

int parameters_read(struct parameters *parameters, const char *json, const PGresult *described,
                    struct fault *fault)
{
    size_t count = (size_t)PQnparams(described), i, length;
    json_auto_t *values = rows_read_parameters(json, (int)count, fault);
    const char *problem = json_is_object(values) && (count || json_object_size(values))
                              ? "PostgreSQL takes an array of parameters, for $1, $2 and so on"
                              : NULL;
    const json_t *value;

    *parameters = (struct parameters){(int)count, xcalloc(count, sizeof(char *)),
                                      xcalloc(count, sizeof(int)), xcalloc(count, sizeof(int))};
    json_array_foreach (values, i, value) {
        Oid type = PQparamtype(described, (int)i);
        if (json_is_null(value))
            continue;
        if (type == TYPE_BYTEA && json_is_object(value)) {
            parameters->values[i] = (char *)rows_read_blob(value, &length);
            parameters->lengths[i] = parameters->values[i] ? (int)length : 0;
            parameters->formats[i] = 1;
        } else {
            parameters->values[i] = text_of(value, type);
        }
        if (!parameters->values[i])
            problem = "bytes that are no text must be {\"base64\": TEXT}, for a parameter of the "
                      "type bytea";
    }
    if (problem)
        fault_set(fault, 0, "%s", problem);
    fault->code = EINVAL;
    return values && !problem ? 0 : -1;
}

void parameters_free(struct parameters *parameters)
{
    for (int i = 0; i < parameters->count; i++)
        free(parameters->values[i]);
    free(parameters->values);
    free(parameters->lengths);
    free(parameters->formats);
}

/* As the server wrote it, so that no digit is lost. What JSON lacks, such as NaN, is a string. */
static void add_json(struct buf *out, const char *name, char *text, size_t length)
{
    json_auto_t *checked =
        json_loadb(text, length, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);

    if (!checked) {
        json_add_bytes(out, name, text, length);
        return;
    }
    for (char *at = text; (at = strpbrk(at, "\r\n"));)
        *at = ' ';
    json_add_raw(out, name, text, length);
}

static void add_bytea(struct buf *out, const char *name, const char *text)
{
    size_t length = 0;
    uint8_t *bytes = PQunescapeBytea((const uint8_t *)text, &length);

    out->failed |= !bytes || length > MAX_VALUE;
    rows_add_blob(out, name, bytes, out->failed ? 0 : length);
    PQfreemem(bytes);
}

static void add_value(struct buf *out, const char *name, Oid type, char *text, size_t length)
{
    out->failed |= type != TYPE_BYTEA && length > MAX_VALUE;
    switch (out->failed ? 0 : type) {
    case TYPE_BOOL:
        json_add_bool(out, name, *text == 't');
        break;
    case TYPE_BYTEA:
        add_bytea(out, name, text);
        break;
    case TYPE_INT2:
    case TYPE_INT4:
    case TYPE_INT8:
    case TYPE_OID:
    case TYPE_FLOAT4:
    case TYPE_FLOAT8:
    case TYPE_NUMERIC:
    case TYPE_JSON:
    case TYPE_JSONB:
        add_json(out, name, text, length);
        break;
    default:
        json_add_bytes(out, name, text, length);
    }
}

void row_add(struct buf *out, const PGresult *result, const struct list *names)
{
    json_begin_object(out, NULL);
    for (int i = 0; i < (int)names->count && !out->failed; i++)
        if (PQgetisnull(result, 0, i))
            json_add_null(out, names->items[i]);
        else
            add_value(out, names->items[i], PQftype(result, i), PQgetvalue(result, 0, i),
                      (size_t)PQgetlength(result, 0, i));
    json_end_object(out);
    buf_add_byte(out, '\n');
}
