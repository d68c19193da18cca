/* It trusts the provider's counts, but no count in what the model wrote. */
#include "broker/workers/proxy/usage.h"

#include <stdio.h>

#include "broker/shared/api_json.h"
#include "broker/shared/money.h"
#include "broker/workers/proxy/api_terms.h"

#define LARGEST_COUNT 1e12

void usage_init(struct usage_reader *reader, Portero__Api api, const char *modes)
{
    AUTO_FREE char *words = xstrdup(modes);

    *reader = (struct usage_reader){.api = api, .counts = PORTERO__USAGE__INIT};
    for (char *rest = words, *word; (word = strsep(&rest, ":")) && *word;) {
        bool is_speed = equal(word, "fast") && api == PORTERO__API__ANTHROPIC_MESSAGES;
        enum mode_kind kind = equal(word, "us") || equal(word, "eu") ? MODE_GEO
                              : is_speed                             ? MODE_SPEED
                                                                     : MODE_TIER;
        snprintf(reader->modes[kind], MODE_SIZE, "%s", word);
    }
}

/* The tier "fast" is another name for "priority". */
static bool is_priority(const char *word)
{
    return equal(word, "fast") || equal(word, "priority");
}

static void read_modes(struct usage_reader *reader, const json_t *object)
{
    static const char *const keys[MODE_KINDS] = {"speed", "service_tier", "inference_geo"};

    for (size_t kind = 0; kind < MODE_KINDS; kind++) {
        const char *word = api_text(object, keys[kind]);
        if (!api_is_name(word) || equal(word, "auto") || equal(word, "not_available") ||
            (is_priority(word) && is_priority(reader->modes[kind])))
            continue;
        snprintf(reader->modes[kind], MODE_SIZE, "%s", api_mode_is_ordinary(word) ? "" : word);
    }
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

/* OpenRouter states what it charged, in dollars. */
static void read_charge(Portero__Usage *usage, const json_t *counts)
{
    double billionths = json_number_value(json_object_get(counts, "cost")) * (double)DOLLAR;

    if (billionths > (double)usage->charged && billionths < (double)MONEY_MAX)
        usage->charged = (uint64_t)(billionths + 0.5);
}

/* Anthropic's cache counts come on top of `input_tokens`. */
static void raise_anthropic(Portero__Usage *usage, const json_t *counts)
{
    const json_t *lifetimes = json_object_get(counts, "cache_creation");
    uint64_t written = usage->cache_write + usage->cache_write_hour + usage->cache_write_half_day;

    raise_to(&usage->input, counts, "input_tokens");
    raise_to(&usage->output, counts, "output_tokens");
    raise_to(&usage->cache_read, counts, "cache_read_input_tokens");
    raise_to(&written, counts, "cache_creation_input_tokens");
    raise_to(&usage->cache_write_hour, lifetimes, "ephemeral_1h_input_tokens");
    raise_to(&usage->cache_write_half_day, lifetimes, "ephemeral_12h_input_tokens");
    usage->cache_write = money_less(written, usage->cache_write_hour + usage->cache_write_half_day);
    raise_to(&usage->cache_write, lifetimes, "ephemeral_5m_input_tokens");
}

static bool has_count(const json_t *counts, const char *key)
{
    return raise_to(&(uint64_t){0}, counts, key);
}

static void add_counts(Portero__Usage *sum, const Portero__Usage *part)
{
    sum->input += part->input;
    sum->output += part->output;
    sum->cache_read += part->cache_read;
    sum->cache_write += part->cache_write;
    sum->cache_write_hour += part->cache_write_hour;
    sum->cache_write_half_day += part->cache_write_half_day;
}

/* The totals leave out the provider's own further steps. A compaction is by the same model, so it
 * is added. Any other step may be by another, and then the counts are only a lower bound. */
static void read_steps(struct usage_reader *reader, const json_t *counts)
{
    const json_t *step;
    size_t index;

    if (api_is_set(counts, "iterations"))
        portero__usage__init(&reader->steps);
    json_array_foreach (json_object_get(counts, "iterations"), index, step) {
        Portero__Usage own = PORTERO__USAGE__INIT;
        if (equal(api_text(step, "type"), "message"))
            continue;
        if (!equal(api_text(step, "type"), "compaction") || !has_count(step, "output_tokens"))
            reader->has_output = false;
        raise_anthropic(&own, step);
        add_counts(&reader->steps, &own);
    }
}

static void read_anthropic(struct usage_reader *reader, const json_t *counts, bool is_final)
{
    reader->has_input |= has_count(counts, "input_tokens");
    reader->has_output |= has_count(counts, "output_tokens") && is_final;
    raise_anthropic(&reader->counts, counts);
    read_steps(reader, counts);
    read_charge(&reader->counts, counts);
    read_modes(reader, counts);
}

/* OpenAI's cache counts are a part of the input. Some compatible hosts leave reasoning out of the
 * output, and then only the total or the details show it. */
static void read_openai(struct usage_reader *reader, const json_t *reply)
{
    bool chat = reader->api == PORTERO__API__OPENAI_CHAT;
    const json_t *counts = json_object_get(reply, "usage");
    const json_t *details =
        json_object_get(counts, chat ? "prompt_tokens_details" : "input_tokens_details");
    const json_t *output_details =
        json_object_get(counts, chat ? "completion_tokens_details" : "output_tokens_details");
    uint64_t cached = count_at(details, "cached_tokens");
    uint64_t written = count_at(details, "cache_write_tokens");
    uint64_t half_day =
        count_at(json_object_get(details, "cache_write_tokens_details"), "ttl_12h_tokens");
    uint64_t reasoning = count_at(output_details, "reasoning_tokens");
    Portero__Usage *usage = &reader->counts;
    uint64_t input = 0, output = 0;

    read_modes(reader, reply);
    if (!raise_to(&input, counts, chat ? "prompt_tokens" : "input_tokens") ||
        !raise_to(&output, counts, chat ? "completion_tokens" : "output_tokens"))
        return;
    if (reasoning > output)
        output += reasoning;
    if (count_at(counts, "total_tokens") > input + output)
        output = count_at(counts, "total_tokens") - input;
    if (half_day > written)
        written = half_day;

    /* Counts that exceed the input cannot be a part of it, so they come on top. */
    usage->input = cached + written > input ? input : input - cached - written;
    usage->cache_read = cached;
    usage->cache_write = written - half_day;
    usage->cache_write_half_day = half_day;
    usage->output = output > usage->output ? output : usage->output;
    read_charge(usage, counts);
    reader->has_input = true;
    reader->has_output = true;
}

static void conclude(struct usage_reader *reader)
{
    reader->counts.complete = reader->has_input && reader->has_output;
}

/* A response that goes on in the background has not used all that it will. */
static void read_response(struct usage_reader *reader, const json_t *response)
{
    const char *status = api_text(response, "status");

    if (!equal(status, "queued") && !equal(status, "in_progress"))
        read_openai(reader, response);
    conclude(reader);
}

static bool has_value(const json_t *value)
{
    return json_string_length(value) || json_array_size(value) || json_object_size(value);
}

/* A Chat stream opens with a choice that names only the role. */
static bool choice_has_output(const json_t *choice)
{
    json_t *part = json_object_get(choice, api_is_set(choice, "delta") ? "delta" : "message");
    json_t *member;
    const char *key;

    json_object_foreach (part, key, member)
        if (!equal(key, "role") && has_value(member))
            return true;
    return false;
}

/* For a reply, a response or a Chat chunk. */
static void read_progress(struct usage_reader *reader, const json_t *object)
{
    const json_t *choice;
    size_t index;

    reader->failed |= has_value(json_object_get(object, "error"));
    reader->began |= api_is_set(object, "content") || api_is_set(object, "output");
    json_array_foreach (json_object_get(object, "choices"), index, choice)
        reader->began |= choice_has_output(choice);
}

static json_t *parse(const struct buf *text)
{
    return api_parse(buf_text(text), text->length, JSON_DECODE_INT_AS_REAL);
}

void usage_read_reply(struct usage_reader *reader, const struct buf *body)
{
    json_auto_t *reply = parse(body);

    read_progress(reader, reply);
    if (reader->api == PORTERO__API__ANTHROPIC_MESSAGES) {
        read_anthropic(reader, json_object_get(reply, "usage"), true);
        conclude(reader);
    } else {
        read_response(reader, reply);
    }
}

/* An event that is not known to hold no output is taken to hold some. */
static void read_event_progress(struct usage_reader *reader, const json_t *event, bool is_error)
{
    static const char *const errors[] = {"error", "response.error", "response.failed", NULL};
    static const char *const openings[] = {
        "message_start",   "ping", "keepalive", "response.created", "response.in_progress",
        "response.queued", NULL};
    const char *type = api_text(event, "type");

    read_progress(reader, event);
    read_progress(reader, json_object_get(event, "response"));
    if (is_error || api_matches(errors, type))
        reader->failed = true;
    else if (!event || (*type && !api_matches(openings, type)))
        reader->began = true;
}

bool usage_read_event(struct usage_reader *reader, const struct buf *data, bool is_error)
{
    static const char *const endings[] = {"response.completed", "response.incomplete",
                                          "response.failed", NULL};
    const char *text = buf_text(data);

    if (starts_with(text, "[DONE]")) {
        usage_end_stream(reader);
        return false;
    }
    /* Once output has begun, few events are worth parsing. */
    if (!*text ||
        (reader->began && !strstr(text, "\"usage\"") && !strstr(text, "\"message_stop\"")))
        return false;

    json_auto_t *event = parse(data);
    const json_t *usage = json_object_get(event, "usage");
    const char *type = api_text(event, "type");
    if (!equal(type, "message_stop") || !reader->failed)
        read_event_progress(reader, event, is_error);
    if (reader->api == PORTERO__API__OPENAI_CHAT) {
        read_openai(reader, event);
        return json_is_object(usage) && !api_is_set(event, "choices") &&
               !api_is_set(event, "error");
    }
    if (reader->api != PORTERO__API__ANTHROPIC_MESSAGES) {
        if (api_matches(endings, type))
            read_response(reader, json_object_get(event, "response"));
    } else if (equal(type, "message_start")) {
        read_anthropic(reader, json_object_get(json_object_get(event, "message"), "usage"), false);
    } else if (equal(type, "message_delta")) {
        read_anthropic(reader, usage, true);
    } else if (equal(type, "message_stop")) {
        conclude(reader);
    }
    return false;
}

void usage_end_stream(struct usage_reader *reader)
{
    if (reader->api == PORTERO__API__OPENAI_CHAT)
        conclude(reader);
}

/* A time-out may be a gateway's, behind which the model went on. Only an error in the API's own
 * form shows that the provider gave up. A 303 may point to the result. */
static bool is_refusal(int status)
{
    return status >= 300 && status != 303 && status != 408 && status != 499 && status != 504 &&
           status != 524;
}

Portero__Usage *usage_result(struct usage_reader *reader, int status)
{
    Portero__Usage *result = &reader->result;
    size_t length = 0;

    *result = reader->counts;
    add_counts(result, &reader->steps);
    if (!reader->began && !reader->has_output && (reader->failed || is_refusal(status))) {
        portero__usage__init(result);
        result->complete = true;
        return result;
    }
    for (size_t kind = 0; kind < MODE_KINDS; kind++)
        if (*reader->modes[kind])
            length += (size_t)snprintf(reader->modes_text + length, MODE_SIZE + 1,
                                       "%s:", reader->modes[kind]);
    reader->modes_text[length] = '\0';
    result->modes = reader->modes_text;
    return result;
}
