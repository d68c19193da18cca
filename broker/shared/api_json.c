#include "broker/shared/api_json.h"

#include <ctype.h>
#include <fnmatch.h>

enum {
    MAX_VALUES = 500000,
    MAX_NAME = 128,
};

/* Parsed, a text of nothing but empty objects would take seventy times its size. */
json_t *api_parse(const void *bytes, size_t length, size_t flags)
{
    const char *text = bytes;
    size_t values = 0;
    bool quoted = false;

    for (size_t i = 0; i < length; i++) {
        if (text[i] == '"')
            quoted = !quoted;
        else if (text[i] == '\\')
            i++;
        else if (!quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{'))
            values++;
    }
    return values > MAX_VALUES ? NULL : json_loadb(text, length, flags | JSON_ALLOW_NUL, NULL);
}

const char *api_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool api_is_set(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value) && !(json_is_array(value) && !json_array_size(value));
}

bool api_is_name(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("-_.:/@[]", *at))
            return false;
    return *text && strlen(text) <= MAX_NAME;
}

bool api_matches(const char *const *patterns, const char *text)
{
    for (; *patterns; patterns++)
        if (strpbrk(*patterns, "*[") ? fnmatch(*patterns, text, 0) == 0 : equal(*patterns, text))
            return true;
    return false;
}
