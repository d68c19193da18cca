#include "broker/workers/conversation/parts.h"

#include "proto/buf.h"

#define CANONICAL (JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))
#define FIRST_OF(object, ...) first_of(object, (const char *[]){__VA_ARGS__, NULL})

static json_t *first_of(const json_t *object, const char *const *keys)
{
    for (; *keys; keys++)
        if (api_is_set(object, *keys))
            return json_object_get(object, *keys);
    return NULL;
}

struct span text_of(const json_t *value)
{
    return (struct span){json_is_string(value) ? json_string_value(value) : "",
                         json_string_length(value)};
}

static int add_piece(const char *bytes, size_t length, void *text)
{
    return buf_add(text, bytes, length) ? 0 : -1;
}

static void add_value(struct buf *text, const json_t *value)
{
    if (json_is_string(value))
        buf_add(text, json_string_value(value), json_string_length(value));
    else if (value)
        json_dump_callback(value, add_piece, text, CANONICAL);
}

static void emit(struct part part, const struct buf *text, const struct part_sink *sink)
{
    part.text = (struct span){buf_text(text), text->length};
    sink->take(sink->context, &part);
}

void drop_cache_hints(json_t *value)
{
    json_object_del(value, "cache_control");
    json_object_del(value, "prompt_cache_breakpoint");
    for (size_t i = 0; i < json_array_size(value); i++)
        drop_cache_hints(json_array_get(value, i));
}

void part_of_text(struct span text, Portero__Turn__Role role, const struct part_sink *sink)
{
    if (text.length)
        sink->take(sink->context, &(struct part){role, "", "", text});
}

void part_of_json(json_t *value, Portero__Turn__Role role, const struct part_sink *sink)
{
    AUTO_BUF struct buf text = BUF(2 * MAX_BODY);

    drop_cache_hints(value);
    add_value(&text, value);
    emit((struct part){.role = role, .id = "", .name = ""}, &text, sink);
}

/* Chat puts the name and the input one level down. A call of a built-in tool has only a type. */
static void read_call(const json_t *call, const struct part_sink *sink)
{
    const json_t *inner = FIRST_OF(call, "function", "custom"), *what = inner ? inner : call;
    const json_t *input = FIRST_OF(what, "arguments", "input", "args", "action", "operation");
    bool is_free_text = starts_with(api_text(call, "type"), "custom");
    json_auto_t *parsed = is_free_text ? NULL : span_parse(text_of(input));
    AUTO_BUF struct buf text = BUF(2 * MAX_BODY);

    add_value(&text, json_is_object(parsed) ? parsed : input);
    emit((struct part){.role = ROLE(TOOL_CALL),
                       .id = text_of(FIRST_OF(call, "call_id", "id")).start,
                       .name = text_of(FIRST_OF(what, "name", "type")).start},
         &text, sink);
}

/* What the model reads, without the quoting around it where that loses nothing. */
static void add_output(struct buf *text, json_t *output)
{
    json_t *only = json_object_size(output) == 1 ? json_object_iter_value(json_object_iter(output))
                   : ends_with(api_text(output, "type"), "text") ? json_object_get(output, "text")
                                                                 : NULL;

    drop_cache_hints(output);
    if (!json_is_array(output))
        add_value(text, json_is_string(only) ? only : output);
    for (size_t i = 0; i < json_array_size(output); i++) {
        buf_add_text(text, i ? "\n" : "");
        add_output(text, json_array_get(output, i));
    }
}

static void read_result(const json_t *result, const struct part_sink *sink)
{
    const json_t *id = FIRST_OF(result, "tool_use_id", "tool_call_id", "call_id", "id");
    AUTO_BUF struct buf text = BUF(2 * MAX_BODY);

    add_output(&text, FIRST_OF(result, "content", "output", "response", "tools"));
    emit((struct part){.role = ROLE(TOOL_RESULT),
                       .id = text_of(id).start,
                       .name = api_text(result, "name")},
         &text, sink);
}

static void read_message(json_t *message, Portero__Turn__Role role, const struct part_sink *sink)
{
    const char *who = api_text(message, "role");
    const json_t *calls = json_object_get(message, "tool_calls");

    if ((equal(who, "tool") || equal(who, "function")) && !api_is_set(message, "parts")) {
        read_result(message, sink);
        return;
    }
    if (equal(who, "system") || equal(who, "developer"))
        role = ROLE(SYSTEM);
    else if (equal(who, "assistant") || equal(who, "model"))
        role = ROLE(MODEL);
    part_of_text(text_of(FIRST_OF(message, "reasoning_content", "reasoning")), ROLE(THINKING),
                 sink);
    parts_of(FIRST_OF(message, "content", "parts"), role, sink);
    part_of_text(text_of(FIRST_OF(message, "refusal")), role, sink);
    for (size_t i = 0; i < json_array_size(calls); i++)
        read_call(json_array_get(calls, i), sink);
    if (api_is_set(message, "function_call"))
        read_call(json_object_get(message, "function_call"), sink);
}

static void read_object(json_t *object, Portero__Turn__Role role, const struct part_sink *sink)
{
    const char *type = api_text(object, "type");
    const json_t *text = FIRST_OF(object, "text", "refusal");
    const json_t *call = FIRST_OF(object, "functionCall", "function_call");
    const json_t *result = FIRST_OF(object, "functionResponse", "function_response");

    if (equal(type, "message") ||
        (!*type && FIRST_OF(object, "role", "content", "parts", "tool_calls"))) {
        read_message(object, role, sink);
    } else if (call) {
        read_call(call, sink);
    } else if (ends_with(type, "tool_use") || ends_with(type, "_call") || equal(type, "function") ||
               equal(type, "custom")) {
        read_call(object, sink);
        if (api_is_set(object, "output")) /* the provider ran it */
            read_result(object, sink);
    } else if (result || ends_with(type, "tool_result") || ends_with(type, "_output")) {
        read_result(result ? result : object, sink);
    } else if (equal(type, "thinking") || equal(type, "reasoning")) {
        parts_of(FIRST_OF(object, "thinking", "content", "summary"), ROLE(THINKING), sink);
    } else if (json_is_string(text)) {
        bool is_thought = json_is_true(json_object_get(object, "thought"));
        part_of_text(text_of(text), is_thought ? ROLE(THINKING) : role, sink);
    } else {
        part_of_json(object, equal(type, "additional_tools") ? ROLE(SETTINGS) : ROLE(OTHER), sink);
    }
}

void parts_of(json_t *value, Portero__Turn__Role role, const struct part_sink *sink)
{
    if (json_is_object(value))
        read_object(value, role, sink);
    part_of_text(text_of(value), role, sink);
    for (size_t i = 0; i < json_array_size(value); i++)
        parts_of(json_array_get(value, i), role, sink);
}
