#include "broker/workers/proxy/origin.h"

#include <ctype.h>

#include "broker/shared/api_json.h"

enum {
    MAX_SHOWN = 200,
    MAX_PATH = 4096,
};

/* The first string of the request that holds a key. */
struct hit {
    const struct leak_rules *rules;
    const char *text, *key;
    const char *call_id; /* of the tool call that it is the result of, or "" */
};

/* Jansson limits the depth, here and below. */
static bool find_hit(struct hit *hit, json_t *value, const char *call_id)
{
    static const char *const id_keys[] = {"tool_use_id", "tool_call_id", "call_id"};
    const char *text = json_string_value(value), *key;
    struct leak leak;
    json_t *member;
    size_t index;

    if (text && leak_find(hit->rules, text, json_string_length(value), 0, &leak)) {
        *hit = (struct hit){hit->rules, text, text + leak.offset, call_id};
        return true;
    }
    for (size_t i = 0; i < COUNT(id_keys); i++)
        if (*api_text(value, id_keys[i]))
            call_id = api_text(value, id_keys[i]);
    json_array_foreach (value, index, member)
        if (find_hit(hit, member, call_id))
            return true;
    json_object_foreach (value, key, member)
        if (find_hit(hit, member, call_id))
            return true;
    return false;
}

/* The arguments of a tool call: an object, or a string that may hold one. */
static json_t *find_arguments(json_t *value, const char *call_id)
{
    json_t *found = NULL, *member;
    const char *key;
    size_t index;

    if (equal(api_text(value, "id"), call_id) || equal(api_text(value, "call_id"), call_id)) {
        json_t *call = api_is_set(value, "function") ? json_object_get(value, "function") : value;
        found = json_object_get(call, api_is_set(call, "arguments") ? "arguments" : "input");
    }
    json_array_foreach (value, index, member)
        found = found ? found : find_arguments(member, call_id);
    json_object_foreach (value, key, member)
        found = found ? found : find_arguments(member, call_id);
    return found;
}

static const char *first_text(const json_t *object, const char *const *keys)
{
    while (keys[1] && !*api_text(object, *keys))
        keys++;
    return api_text(object, *keys);
}

/* A shell's arguments may be an array that ends in the script. */
static const char *command_in(const json_t *arguments)
{
    const json_t *words = json_object_get(arguments, "command");
    const char *last = json_string_value(json_array_get(words, json_array_size(words) - 1));

    return last ? last : first_text(arguments, (const char *[]){"command", "cmd", NULL});
}

static const char *line_start(const char *text, const char *at)
{
    const char *end = memrchr(text, '\n', (size_t)(at - text));
    return end ? end + 1 : text;
}

/* grep puts "FILE:" or "FILE:NUMBER:" before a line. Unlike "NAME: value", no space follows. */
static char *file_in_prefix(const struct hit *hit)
{
    const char *line = line_start(hit->text, hit->key);
    size_t length = strcspn(line, ": \t\"'=\n");
    const char *rest = line + length + 1;

    if (length > MAX_PATH || rest > hit->key || line[length] != ':' || starts_with(rest, "//") ||
        strspn(line, "0123456789") == length)
        return NULL;
    bool is_numbered = isdigit((unsigned char)*rest) && rest[strspn(rest, "0123456789")] == ':';
    bool is_path = strcspn(line, "./") < length;
    return is_path || is_numbered || starts_with(rest, "-----") ? xstrndup(line, length) : NULL;
}

/* The nearest heading above the key, from diff, or from head and tail. */
static char *file_in_heading(const struct hit *hit)
{
    static const char *const starts[] = {"+++ b/", "--- a/", "+++ ", "==> "};

    for (const char *line = line_start(hit->text, hit->key); line > hit->text;) {
        line = line_start(hit->text, line - 1);
        for (size_t i = 0; i < COUNT(starts); i++) {
            if (!starts_with(line, starts[i]) || starts_with(line, "+++ /dev/null"))
                continue;
            const char *name = line + strlen(starts[i]);
            size_t length = strcspn(name, "\t\r\n");
            const char *close = memmem(name, length, " <==", 4);
            return xstrndup(name, close ? (size_t)(close - name) : length);
        }
    }
    return NULL;
}

/* Keys are masked before the text is cut, as half a key would no longer be found. */
static char *describe(const struct leak_rules *rules, const char *what, const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);

    leak_mask(rules, copy, strlen(copy), true);
    for (char *at = copy; *at; at++)
        if (iscntrl((unsigned char)*at))
            *at = ' ';
    size_t length = strnlen(copy, MAX_SHOWN);
    while (length && (copy[length] & 0xc0) == 0x80)
        length--;
    return xformat("%s %.*s", what, (int)length, copy);
}

char *origin_find(const struct leak_rules *rules, const void *body, size_t length)
{
    json_auto_t *request = api_parse(body, length, JSON_DECODE_INT_AS_REAL);
    struct hit hit = {.rules = rules};

    if (!find_hit(&hit, request, ""))
        return xstrdup("");

    json_t *given = *hit.call_id ? find_arguments(request, hit.call_id) : NULL;
    const char *script = json_string_value(given);
    json_auto_t *arguments = script ? api_parse(script, strlen(script), 0) : json_incref(given);
    const char *read = first_text(arguments, (const char *[]){"file_path", "filePath", NULL});
    const char *path = first_text(arguments, (const char *[]){"path", "filename", "file", NULL});
    const char *command = script && !arguments ? script : command_in(arguments);
    AUTO_FREE char *listed = file_in_prefix(&hit);

    if (!listed)
        listed = file_in_heading(&hit);
    if (*read || listed || *path)
        return describe(rules, "the file", *read ? read : listed ? listed : path);
    return *command ? describe(rules, "the command", command) : xstrdup("");
}
