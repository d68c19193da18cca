#include "broker/workers/proxy/meter.h"

#include <jansson.h>

#define MAX_HELD (64 * MIB)
#define LARGEST_COUNT 1e12

void meter_init(struct meter *meter, Portero__Api api, bool hides_usage)
{
    *meter = (struct meter){
        .api = api,
        .hides_usage = hides_usage,
        .usage = PORTERO__USAGE__INIT,
        .held = BUF(MAX_HELD),
    };
}

void meter_free(struct meter *meter)
{
    buf_free(&meter->held);
}

static json_t *parse(const void *bytes, size_t length)
{
    return json_loadb(bytes, length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
}

/* Counts are cumulative, so the largest stands. False if there is no such count. */
static bool raise_to(uint64_t *count, const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    double number = json_number_value(value);

    if (!json_is_number(value) || number < 0 || number > LARGEST_COUNT)
        return false;
    if ((uint64_t)number > *count)
        *count = (uint64_t)number;
    return true;
}

static uint64_t count_at(const json_t *object, const char *key)
{
    uint64_t count = 0;
    raise_to(&count, object, key);
    return count;
}

static bool has_type(const json_t *object, const char *type)
{
    const char *text = json_string_value(json_object_get(object, "type"));
    return text && equal(text, type);
}

/* Anthropic's cache counts come on top of `input_tokens`. */
static void read_anthropic(struct meter *meter, const json_t *counts, bool output_is_final)
{
    Portero__Usage *usage = &meter->usage;
    uint64_t written = usage->cache_write + usage->cache_write_hour;
    const json_t *step;
    size_t index;

    meter->has_input |= raise_to(&usage->input, counts, "input_tokens");
    meter->has_output |= raise_to(&usage->output, counts, "output_tokens") && output_is_final;
    raise_to(&usage->cache_read, counts, "cache_read_input_tokens");
    raise_to(&written, counts, "cache_creation_input_tokens");
    raise_to(&usage->cache_write_hour, json_object_get(counts, "cache_creation"),
             "ephemeral_1h_input_tokens");
    usage->cache_write = written > usage->cache_write_hour ? written - usage->cache_write_hour : 0;

    /* The provider's own further steps are left out of the totals, which then settle nothing. */
    json_array_foreach (json_object_get(counts, "iterations"), index, step)
        if (!has_type(step, "message"))
            meter->has_output = false;
}

/* OpenAI's cache counts are a part of the input. */
static void read_openai(struct meter *meter, const json_t *counts)
{
    bool chat = meter->api == PORTERO__API__OPENAI_CHAT;
    const json_t *details =
        json_object_get(counts, chat ? "prompt_tokens_details" : "input_tokens_details");
    uint64_t cached = count_at(details, "cached_tokens");
    uint64_t written = count_at(details, "cache_write_tokens");
    uint64_t input = 0;

    if (!raise_to(&input, counts, chat ? "prompt_tokens" : "input_tokens") ||
        !raise_to(&meter->usage.output, counts, chat ? "completion_tokens" : "output_tokens"))
        return;
    if (cached + written > input)
        cached = written = 0;
    meter->usage.input = input - cached - written;
    meter->usage.cache_read = cached;
    meter->usage.cache_write = written;
    meter->has_input = true;
    meter->has_output = true;
}

static void conclude(struct meter *meter)
{
    meter->usage.complete = meter->has_input && meter->has_output;
}

/* A response that goes on in the background has not used all that it will. */
static void read_response(struct meter *meter, const json_t *response)
{
    const char *status = json_string_value(json_object_get(response, "status"));

    if (!status || !(equal(status, "queued") || equal(status, "in_progress")))
        read_openai(meter, json_object_get(response, "usage"));
    conclude(meter);
}

/* Returns whether the event holds nothing but usage. */
static bool read_data(struct meter *meter, const struct buf *data)
{
    const char *text = buf_text(data);

    if (starts_with(text, "[DONE]") && meter->api == PORTERO__API__OPENAI_CHAT)
        conclude(meter);
    if (!strstr(text, "\"usage\"") && !strstr(text, "\"message_stop\""))
        return false;

    json_auto_t *event = parse(text, data->length);
    const json_t *usage = json_object_get(event, "usage");
    if (meter->api == PORTERO__API__OPENAI_CHAT) {
        read_openai(meter, usage);
        return json_is_object(usage) && !json_array_size(json_object_get(event, "choices"));
    }
    if (meter->api == PORTERO__API__OPENAI_RESPONSES) {
        if (has_type(event, "response.completed") || has_type(event, "response.incomplete") ||
            has_type(event, "response.failed"))
            read_response(meter, json_object_get(event, "response"));
    } else if (has_type(event, "message_start")) {
        read_anthropic(meter, json_object_get(json_object_get(event, "message"), "usage"), false);
    } else if (has_type(event, "message_delta")) {
        read_anthropic(meter, usage, true);
    } else if (has_type(event, "message_stop")) {
        conclude(meter);
    }
    return false;
}

static void end_event(struct meter *meter, inbound_sink *sink, void *context)
{
    AUTO_BUF struct buf data = BUF(MAX_HELD);

    for (const char *line = buf_text(&meter->held); *line; line += strspn(line, "\r\n")) {
        size_t length = strcspn(line, "\r\n");
        if (starts_with(line, "data:")) {
            size_t skip = line[5] == ' ' ? 6 : 5;
            buf_add(&data, line + skip, length - skip);
            buf_add_byte(&data, '\n');
        }
        line += length;
    }
    if (!read_data(meter, &data) && meter->hides_usage && meter->held.length)
        sink(context, meter->held.data, meter->held.length);
    buf_truncate(&meter->held, 0);
    meter->line_start = 0;
}

/* What is too large to read passes unread from here on, and keeps its reservation. */
static void give_up(struct meter *meter, inbound_sink *sink, void *context)
{
    if (meter->hides_usage && meter->held.length)
        sink(context, meter->held.data, meter->held.length);
    buf_free(&meter->held);
    meter->api = PORTERO__API__NO_API;
    meter->hides_usage = false;
    meter->usage.complete = false;
}

void meter_feed(struct meter *meter, const uint8_t *bytes, size_t length, inbound_sink *sink,
                void *context)
{
    size_t done = 0;

    meter->hides_usage = meter->hides_usage && meter->is_stream;
    bool holds_back = meter->hides_usage;
    while (meter->api != PORTERO__API__NO_API && done < length) {
        const uint8_t *end = meter->is_stream ? memchr(bytes + done, '\n', length - done) : NULL;
        size_t count = end ? (size_t)(end - bytes) + 1 - done : length - done;
        if (!buf_add(&meter->held, bytes + done, count)) {
            give_up(meter, sink, context);
            break;
        }
        done += count;
        if (!end)
            break;
        const char *line = buf_text(&meter->held) + meter->line_start;
        meter->line_start = meter->held.length;
        if (equal(line, "\n") || equal(line, "\r\n"))
            end_event(meter, sink, context);
    }
    size_t passed = holds_back ? done : 0;
    if (passed < length)
        sink(context, bytes + passed, length - passed);
}

void meter_finish(struct meter *meter, inbound_sink *sink, void *context)
{
    if (meter->api == PORTERO__API__NO_API)
        return;
    if (meter->is_stream) {
        end_event(meter, sink, context);
        if (meter->api == PORTERO__API__OPENAI_CHAT)
            conclude(meter);
        return;
    }

    json_auto_t *reply = parse(buf_text(&meter->held), meter->held.length);
    if (meter->api == PORTERO__API__ANTHROPIC_MESSAGES) {
        read_anthropic(meter, json_object_get(reply, "usage"), true);
        conclude(meter);
    } else {
        read_response(meter, reply);
    }
}
