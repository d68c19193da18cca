/* A token is at least one byte, so the body's length bounds the text that it holds. What the body
 * only refers to is bounded by the largest context window. What makes the provider run a loop of
 * its own, or charge other than by the token, has no bound. */
#include "broker/workers/proxy/estimate.h"

#include "broker/shared/api_json.h"
#include "broker/workers/proxy/api_terms.h"

enum {
    LARGEST_CONTEXT = 1100000,
    LARGEST_OUTPUT = 128000, /* taken where a request sets no limit */
    TOOLS_PREAMBLE = 1024,   /* what the provider adds to the prompt for any tools */
    BUILT_IN_TOOL = 16384,   /* and for each tool whose description is its own */
    ANTHROPIC_IMAGE = 8192,
    OPENAI_IMAGE = 65536,
    LARGEST_COUNT = 100000000,
    MAX_UNKNOWN = 32,
};

struct tally {
    Portero__Estimate *estimate;
    bool fills_context;
};

static void set_text(char **field, char *text)
{
    if (*field != protobuf_c_empty_string)
        free(*field);
    *field = text ? text : (char *)protobuf_c_empty_string;
}

static void give_up(struct tally *tally, const char *why, const char *word)
{
    if (!*tally->estimate->unbounded)
        set_text(&tally->estimate->unbounded,
                 word ? xformat("%s \"%s\"", why, api_is_name(word) ? word : "?") : xstrdup(why));
}

/* The broker refuses these unless the secret allows them by name. */
static void add_unknown(Portero__Estimate *estimate, const char *name)
{
    const struct list known = {estimate->unknown, estimate->n_unknown};
    const char *word = api_is_name(name) && known.count < MAX_UNKNOWN ? name : "?";

    if (!list_has(&known, word))
        *APPEND(estimate->unknown, estimate->n_unknown) = xstrdup(word);
}

static void count_tool(struct tally *tally, const json_t *tool)
{
    const char *type = api_text(tool, "type");
    bool local = (equal(type, "tool_search") && equal(api_text(tool, "execution"), "client")) ||
                 (equal(type, "shell") &&
                  equal(api_text(json_object_get(tool, "environment"), "type"), "local"));
    bool is_own = !*type && (api_is_set(tool, "name") || api_is_set(tool, "function"));
    enum api_cost cost = local ? COST_ADDS_TEXT : api_tool_cost(is_own ? "custom" : type);

    if (cost == COST_ADDS_TEXT)
        tally->estimate->input += BUILT_IN_TOOL;
    else if (cost != COST_BOUNDED)
        give_up(tally, "the provider itself would run the tool", type);
}

static void count_cache(struct tally *tally, const json_t *cache)
{
    const char *ttl = api_text(cache, "ttl");
    uint32_t minutes = equal(ttl, "12h") ? 12 * 60 : equal(ttl, "1h") ? 60 : 5;

    if (minutes == 5 && api_is_set(cache, "ttl") && !equal(ttl, "5m") && !equal(ttl, "30m"))
        give_up(tally, "it asks for the unknown cache lifetime", ttl);
    if (json_is_object(cache) && minutes > tally->estimate->cache_minutes)
        tally->estimate->cache_minutes = minutes;
}

/* A part of a message whose type is not known may refer to anything that fits the context. */
static void count_content(struct tally *tally, const json_t *part)
{
    const char *type = api_text(part, "type");
    enum api_cost cost = *type ? api_content_cost(type) : COST_BOUNDED;

    if (cost == COST_UNBOUNDED)
        give_up(tally, "it holds", type);
    tally->fills_context |= cost == COST_ADDS_TEXT;
}

static void count_block(struct tally *tally, const json_t *block)
{
    const char *type = api_text(block, "type");
    const char *source = api_text(json_object_get(block, "source"), "type");

    if (equal(type, "image"))
        tally->estimate->input += ANTHROPIC_IMAGE;
    else if (equal(type, "image_url") || equal(type, "input_image") ||
             equal(type, "computer_screenshot"))
        tally->estimate->input += OPENAI_IMAGE;
    else if (equal(type, "input_audio"))
        give_up(tally, "it holds", type);
    else if (equal(type, "tool_definition"))
        count_tool(tally, json_object_get(block, "definition"));

    tally->fills_context |=
        (equal(type, "document") && !equal(source, "text") && !equal(source, "content")) ||
        equal(type, "file") || equal(type, "input_file") || equal(type, "item_reference") ||
        (equal(type, "reasoning") && !api_is_set(block, "encrypted_content")) ||
        (!*type && api_is_set(block, "id") && !api_is_set(block, "role"));

    count_cache(tally, json_object_get(block, "cache_control"));
    count_cache(tally, json_object_get(block, "prompt_cache_options"));
    count_cache(tally, json_object_get(block, "prompt_cache_breakpoint"));
}

/* Under these keys stands the caller's own JSON, which means nothing to the provider. */
static bool is_opaque(const json_t *object, const char *key)
{
    return equal(key, "input_schema") || equal(key, "parameters") || equal(key, "schema") ||
           ends_with(key, "metadata") || equal(key, "input_examples") ||
           equal(key, "classifier_context") ||
           (equal(key, "input") && ends_with(api_text(object, "type"), "tool_use") &&
            !api_is_set(object, "model"));
}

/* Jansson limits the depth. */
static void walk(struct tally *tally, json_t *value)
{
    const char *key;
    json_t *member;
    size_t index;

    json_array_foreach (value, index, member)
        walk(tally, member);
    if (!json_is_object(value))
        return;
    count_block(tally, value);
    if (api_is_set(value, "tools"))
        tally->estimate->input += TOOLS_PREAMBLE;
    json_array_foreach (json_object_get(value, "tools"), index, member)
        count_tool(tally, member);
    json_array_foreach (json_object_get(value, "content"), index, member)
        count_content(tally, member);
    json_object_foreach (value, key, member)
        if (!is_opaque(value, key))
            walk(tally, member);
}

/* 0 if it is absent. */
static uint64_t count_at(struct tally *tally, const json_t *request, const char *key)
{
    double number = json_number_value(json_object_get(request, key));

    if (!api_is_set(request, key))
        return 0;
    if (json_is_number(json_object_get(request, key)) && number >= 0 && number <= LARGEST_COUNT &&
        number == (double)(uint64_t)number)
        return (uint64_t)number;
    give_up(tally, "a whole number from 0 up is needed for", key);
    return 0;
}

/* To Anthropic a limit of 0 means no output. Other hosts may take it for no limit. */
static uint64_t most_output(struct tally *tally, const json_t *request, size_t length)
{
    Portero__Api api = tally->estimate->api;
    const char *key = api == PORTERO__API__OPENAI_RESPONSES ? "max_output_tokens" : "max_tokens";
    uint64_t most = api == PORTERO__API__OPENAI_COMPACT ? 0 : count_at(tally, request, key);

    if (api == PORTERO__API__ANTHROPIC_MESSAGES)
        return api_is_set(request, key) ? most : LARGEST_OUTPUT;

    /* OpenRouter's limit on reasoning, which not every host keeps within the other. */
    uint64_t reasoning = count_at(tally, json_object_get(request, "reasoning"), "max_tokens");
    if (api != PORTERO__API__OPENAI_CHAT)
        return (most ? most : LARGEST_OUTPUT) + reasoning;

    uint64_t other = count_at(tally, request, "max_completion_tokens");
    uint64_t choices = count_at(tally, request, "n");
    most = other > most ? other : most;
    /* The rejected part of a prediction is charged as output. */
    uint64_t predicted = api_is_set(request, "prediction") ? length : 0;
    return ((most ? most : LARGEST_OUTPUT) + reasoning + predicted) * (choices ? choices : 1);
}

/* A dearer way to run a model needs a price of its own, as in "fast:MODEL". Any other word could
 * spell the start of a cheaper model's name, and get its price. */
static void read_modes(struct tally *tally, const json_t *request)
{
    static const char *const keys[] = {"speed", "service_tier", "inference_geo"};
    const char *reasoning = api_text(json_object_get(request, "reasoning"), "mode");
    AUTO_BUF struct buf modes = BUF(64);

    for (size_t i = 0; i < COUNT(keys); i++) {
        const char *word = api_text(request, keys[i]);
        if (api_mode_is_dearer(word))
            buf_format(&modes, "%s:", word);
        else if (!api_mode_is_ordinary(word))
            give_up(tally, "it asks for the unknown mode", word);
    }
    if (!api_mode_is_ordinary(reasoning))
        give_up(tally, "it asks for the reasoning mode", reasoning);
    set_text(&tally->estimate->modes, xstrdup(buf_text(&modes)));
}

static void read_model(struct tally *tally, const json_t *request)
{
    const char *model = api_text(request, "model");

    if (!api_is_name(model) ||
        strlen(model) != json_string_length(json_object_get(request, "model"))) {
        give_up(tally, "it names no model", NULL);
        return;
    }
    set_text(&tally->estimate->model, xstrdup(model));
    if (api_model_cost(model) != COST_BOUNDED)
        give_up(tally, "the provider charges more than tokens for the model", model);
}

static void read_fields(struct tally *tally, json_t *request)
{
    const char *key;
    json_t *member;

    json_object_foreach (request, key, member) {
        enum api_cost cost = api_field_cost(tally->estimate->api, key);
        bool is_off =
            equal(key, "multi_agent") && json_is_false(json_object_get(member, "enabled"));
        if (!api_is_set(request, key) || is_off)
            continue;
        if (cost == COST_UNBOUNDED)
            give_up(tally, "it has the field", key);
        else if (cost == COST_UNKNOWN)
            add_unknown(tally->estimate, key);
        tally->fills_context |= cost == COST_ADDS_TEXT;
    }
}

/* The known fields of which only some values have a bound. */
static void read_options(struct tally *tally, const json_t *request)
{
    const json_t *management = json_object_get(request, "context_management"), *item;
    size_t index;

    if (json_array_size(management))
        give_up(tally, "it has the field", "context_management");
    json_array_foreach (json_object_get(management, "edits"), index, item)
        if (!starts_with(api_text(item, "type"), "clear_"))
            give_up(tally, "its context_management has", api_text(item, "type"));
    json_array_foreach (json_object_get(request, "modalities"), index, item)
        if (!json_is_string(item) || !equal(json_string_value(item), "text"))
            give_up(tally, "it asks for more than text in", "modalities");
}

Portero__Estimate *estimate_new(const char *method, const char *path)
{
    Portero__Api api;

    if (!api_route(method, path, &api))
        return NULL;

    Portero__Estimate *estimate = xcalloc(1, sizeof(*estimate));
    portero__estimate__init(estimate);
    estimate->api = api;
    estimate->free = api == PORTERO__API__NO_API;
    if (!estimate->free)
        estimate->unbounded = xstrdup("its body is missing or larger than 32 MiB");
    return estimate;
}

void estimate_add_header(Portero__Estimate *estimate, const char *name)
{
    if (api_header_cost(name) == COST_UNKNOWN)
        add_unknown(estimate, name);
}

void estimate_read(Portero__Estimate *estimate, const void *body, size_t length)
{
    json_auto_t *request =
        api_parse(body, length, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL);
    struct tally tally = {.estimate = estimate};

    set_text(&estimate->unbounded, NULL);
    if (!json_is_object(request)) {
        give_up(&tally, "its body is not a JSON object with distinct keys and under 500,000 values",
                NULL);
        return;
    }
    estimate->input = length;
    estimate->output = most_output(&tally, request, length);
    /* OpenAI writes its cache unasked. */
    estimate->cache_minutes = estimate->api == PORTERO__API__ANTHROPIC_MESSAGES ? 0 : 5;
    estimate->silent_stream =
        estimate->api == PORTERO__API__OPENAI_CHAT &&
        json_is_true(json_object_get(request, "stream")) &&
        !json_is_true(json_object_get(json_object_get(request, "stream_options"), "include_usage"));
    read_model(&tally, request);
    read_modes(&tally, request);
    read_fields(&tally, request);
    read_options(&tally, request);
    walk(&tally, request);
    if (tally.fills_context && estimate->input < LARGEST_CONTEXT)
        estimate->input = LARGEST_CONTEXT;
}

void estimate_free(Portero__Estimate *estimate)
{
    if (!estimate)
        return;
    set_text(&estimate->unbounded, NULL);
    set_text(&estimate->model, NULL);
    set_text(&estimate->modes, NULL);
    list_free(&(struct list){estimate->unknown, estimate->n_unknown});
    free(estimate);
}

/* A body that cannot be rewritten stays as it is, and then keeps its reservation. */
void estimate_ask_usage(struct buf *body)
{
    json_auto_t *request = api_parse(body->data, body->length, 0);
    json_t *options = json_object_get(request, "stream_options");

    if (!json_is_object(request))
        return;
    if (json_is_object(options))
        json_object_set_new(options, "include_usage", json_true());
    else
        json_object_set_new(request, "stream_options", json_pack("{sb}", "include_usage", 1));

    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT);
    if (!text)
        return;
    if (body->limit < strlen(text))
        body->limit = strlen(text);
    buf_truncate(body, 0);
    if (!buf_add_text(body, text))
        die("out of memory");
}
