/* Reads typed values from a JSON document. Trusts nothing in the document. */
#include "broker/shared/field.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    MAX_WORD = 40 /* longer ones get no suggestion */
};

struct field field_key(const struct field *object, const char *key)
{
    return (struct field){json_object_get(object->value, key), object, key, 0, object->fault};
}

static struct field field_index(const struct field *array, size_t index)
{
    return (struct field){json_array_get(array->value, index), array, NULL, index, array->fault};
}

static void add_path(struct buf *out, const struct field *field)
{
    if (!field->parent) {
        buf_format(out, "%.600s", field->key);
        return;
    }
    add_path(out, field->parent);
    if (field->key)
        buf_format(out, "%s%.60s", field->parent->parent ? "." : ": ", field->key);
    else
        buf_format(out, "[%zu]", field->index);
}

char *field_path(const struct field *field)
{
    AUTO_BUF struct buf path = BUF(4 * KIB);

    add_path(&path, field);
    return xstrdup(buf_text(&path));
}

void field_report(const struct field *field, const char *format, ...)
{
    AUTO_FREE char *path = field_path(field);
    char problem[sizeof(field->fault->text)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(problem, sizeof(problem), format, arguments);
    va_end(arguments);
    fault_set(field->fault, 0, "%s: %s", path, problem);
}

/* Levenshtein's, without regard to case. */
static size_t edit_distance(const char *a, const char *b, size_t b_length)
{
    size_t row[MAX_WORD + 1] = {0};

    for (size_t j = 0; j <= b_length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b_length; j++) {
            size_t replaced = diagonal + (tolower((uint8_t)*a) != tolower((uint8_t)b[j - 1]));
            size_t shifted = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replaced < shifted ? replaced : shifted;
        }
    }
    return row[b_length];
}

static const char *next_word(const char *word)
{
    word += strcspn(word, " ");
    return word + strspn(word, " ");
}

const char *word_nearest(const char *word, const char *known)
{
    const char *nearest = NULL;
    size_t least = 3 + strlen(word) / 8;

    for (const char *at = known; *at && strlen(word) <= MAX_WORD; at = next_word(at)) {
        size_t distance = edit_distance(word, at, strcspn(at, " "));
        if (distance < least) {
            least = distance;
            nearest = at;
        }
    }
    return nearest;
}

int field_fail_unknown(const struct field *field, const char *what, const char *word,
                       const char *known)
{
    const char *nearest = word_nearest(word, known);

    if (nearest)
        return field_fail(field, "unknown %s \"%s\"; did you mean \"%.*s\"?", what, word,
                          (int)strcspn(nearest, " "), nearest);
    return field_fail(field, "unknown %s \"%.60s\"; the choices here are: %s", what, word, known);
}

int field_check_keys(const struct field *object, const char *known)
{
    const char *key;
    json_t *value;

    if (!json_is_object(object->value))
        return field_fail(object, "this must be an object, in { }");
    json_object_foreach (object->value, key, value) {
        const char *at = known;
        while (*at && !(strcspn(at, " ") == strlen(key) && starts_with(at, key)))
            at = next_word(at);
        if (!*at)
            return field_fail_unknown(object, "key", key, known);
    }
    return 0;
}

int field_bool(const struct field *object, const char *key, bool *result)
{
    struct field field = field_key(object, key);

    if (field.value && !json_is_boolean(field.value))
        return field_fail(&field, "this must be true or false, without quotes");
    if (field.value)
        *result = json_is_true(field.value);
    return 0;
}

int field_number(const struct field *field, uint64_t least, uint64_t most, uint64_t *result)
{
    double number = json_number_value(field->value);

    if (!field->value)
        return 0;
    if (!json_is_number(field->value) || number < (double)least || number > (double)most ||
        number != (double)(uint64_t)number)
        return field_fail(field, "this must be a whole number from %ju to %ju, without quotes",
                          (uintmax_t)least, (uintmax_t)most);
    *result = (uint64_t)number;
    return 0;
}

const char *field_string(const struct field *field)
{
    if (json_string_length(field->value) > 0)
        return json_string_value(field->value);
    field_report(field, json_is_string(field->value) ? "this cannot be empty"
                                                     : "this must be a string, in double quotes");
    return NULL;
}

int field_each(const struct field *object, const char *key, field_reader *read, void *result)
{
    struct field list = key ? field_key(object, key) : *object;

    if (json_is_string(list.value))
        return field_fail(&list, "this must be a list; write [\"%.200s\"]",
                          json_string_value(list.value));
    if (list.value && !json_is_array(list.value))
        return field_fail(&list, "this must be a list, in [ ]");
    if (json_array_size(list.value) > DOCUMENT_MAX_ITEMS)
        return field_fail(&list, "a list takes at most %d items", DOCUMENT_MAX_ITEMS);
    for (size_t i = 0; i < json_array_size(list.value); i++) {
        struct field element = field_index(&list, i);
        if (read(&element, result) < 0)
            return -1;
    }
    return 0;
}
