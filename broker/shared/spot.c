/* Reads typed values from a JSON document. Trusts nothing in the document. */
#include "broker/shared/spot.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    MAX_WORD = 40 /* longer ones get no suggestion */
};

struct spot spot_key(const struct spot *object, const char *key)
{
    return (struct spot){json_object_get(object->value, key), object, key, 0, object->fault};
}

static struct spot spot_index(const struct spot *array, size_t index)
{
    return (struct spot){json_array_get(array->value, index), array, NULL, index, array->fault};
}

static void add_way(struct buf *out, const struct spot *spot)
{
    if (!spot->parent) {
        buf_format(out, "%.600s", spot->key);
        return;
    }
    add_way(out, spot->parent);
    if (spot->key)
        buf_format(out, "%s%.60s", spot->parent->parent ? "." : ": ", spot->key);
    else
        buf_format(out, "[%zu]", spot->index);
}

char *spot_way(const struct spot *spot)
{
    AUTO_BUF struct buf way = BUF(4 * KIB);

    add_way(&way, spot);
    return xstrdup(buf_text(&way));
}

void spot_report(const struct spot *spot, const char *format, ...)
{
    AUTO_FREE char *way = spot_way(spot);
    char problem[sizeof(spot->fault->text)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(problem, sizeof(problem), format, arguments);
    va_end(arguments);
    fault_set(spot->fault, 0, "%s: %s", way, problem);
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

int spot_fail_unknown(const struct spot *spot, const char *what, const char *word,
                      const char *known)
{
    const char *nearest = word_nearest(word, known);

    if (nearest)
        return spot_fail(spot, "unknown %s \"%s\"; did you mean \"%.*s\"?", what, word,
                         (int)strcspn(nearest, " "), nearest);
    return spot_fail(spot, "unknown %s \"%.60s\"; the choices here are: %s", what, word, known);
}

int spot_check_keys(const struct spot *object, const char *known)
{
    const char *key;
    json_t *value;

    if (!json_is_object(object->value))
        return spot_fail(object, "this must be an object, in { }");
    json_object_foreach (object->value, key, value) {
        const char *at = known;
        while (*at && !(strcspn(at, " ") == strlen(key) && starts_with(at, key)))
            at = next_word(at);
        if (!*at)
            return spot_fail_unknown(object, "key", key, known);
    }
    return 0;
}

int spot_bool(const struct spot *object, const char *key, bool *result)
{
    struct spot spot = spot_key(object, key);

    if (spot.value && !json_is_boolean(spot.value))
        return spot_fail(&spot, "this must be true or false, without quotes");
    if (spot.value)
        *result = json_is_true(spot.value);
    return 0;
}

int spot_number(const struct spot *spot, uint64_t least, uint64_t most, uint64_t *result)
{
    double number = json_number_value(spot->value);

    if (!spot->value)
        return 0;
    if (!json_is_number(spot->value) || number < (double)least || number > (double)most ||
        number != (double)(uint64_t)number)
        return spot_fail(spot, "this must be a whole number from %ju to %ju, without quotes",
                         (uintmax_t)least, (uintmax_t)most);
    *result = (uint64_t)number;
    return 0;
}

const char *spot_string(const struct spot *spot)
{
    if (json_string_length(spot->value) > 0)
        return json_string_value(spot->value);
    spot_report(spot, json_is_string(spot->value) ? "this cannot be empty"
                                                  : "this must be a string, in double quotes");
    return NULL;
}

int spot_each(const struct spot *object, const char *key, spot_reader *read, void *result)
{
    struct spot list = key ? spot_key(object, key) : *object;

    if (json_is_string(list.value))
        return spot_fail(&list, "this must be a list; write [\"%.200s\"]",
                         json_string_value(list.value));
    if (list.value && !json_is_array(list.value))
        return spot_fail(&list, "this must be a list, in [ ]");
    if (json_array_size(list.value) > DOCUMENT_MAX_ITEMS)
        return spot_fail(&list, "a list takes at most %d items", DOCUMENT_MAX_ITEMS);
    for (size_t i = 0; i < json_array_size(list.value); i++) {
        struct spot element = spot_index(&list, i);
        if (read(&element, result) < 0)
            return -1;
    }
    return 0;
}
