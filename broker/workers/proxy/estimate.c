/* A token is at least one byte, so the body's length bounds the text that it holds. What the body
 * only refers to is bounded by the largest context window. What makes the provider run a loop of
 * its own, or charge other than by the token, has no bound. */
#include "broker/workers/proxy/estimate.h"

#include <ctype.h>
#include <jansson.h>

enum {
    LARGEST_CONTEXT = 1100000,
    LARGEST_OUTPUT = 128000, /* taken where a request sets no limit */
    TOOLS_PREAMBLE = 1024,   /* what the provider adds to the prompt for any tools */
    BUILT_IN_TOOL = 16384,   /* and for each tool whose description is its own */
    ANTHROPIC_IMAGE = 8192,
    OPENAI_IMAGE = 65536,
    LARGEST_COUNT = 100000000,
    MAX_VALUES = 500000,
};

static const struct {
    const char *method, *ending;
    Portero__Api api;
} routes[] = {
    {"POST", "/v1/messages", PORTERO__API__ANTHROPIC_MESSAGES},
    {"POST", "/chat/completions", PORTERO__API__OPENAI_CHAT},
    {"POST", "/responses", PORTERO__API__OPENAI_RESPONSES},
    {"POST", "/v1/messages/count_tokens", PORTERO__API__NO_API},
    {"POST", "/v1/responses/input_tokens", PORTERO__API__NO_API},
    {"GET", "/v1/models", PORTERO__API__NO_API},
};

/* Tools that the caller runs, by the start of their type. */
static const char *const plain_tools[] = {"function", "custom", "namespace", NULL};
static const char *const built_in_tools[] = {
    "bash_",       "text_editor_", "memory_",          "computer", "wait_",
    "local_shell", "apply_patch",  "browser_toolset_", NULL};
static const char *const unbounded_keys[] = {
    "mcp_servers", "container", "fallbacks", "prompt", "web_search_options", "audio", NULL};
static const char *const remembering_keys[] = {"previous_response_id", "conversation", "thread",
                                               "resumption", NULL};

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

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* Only such words from the body are repeated in a refusal, or compared with a price's model. */
static bool is_name(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("-_.:/@[]", *at))
            return false;
    return *text && strlen(text) <= 128;
}

static void give_up(struct tally *tally, const char *why, const char *word)
{
    if (!*tally->estimate->unbounded)
        set_text(&tally->estimate->unbounded,
                 word ? xformat("%s \"%s\"", why, is_name(word) ? word : "?") : xstrdup(why));
}

static bool is_set(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value) && !(json_is_array(value) && !json_array_size(value));
}

static bool starts_with_any(const char *text, const char *const *starts)
{
    while (*starts && !starts_with(text, *starts))
        starts++;
    return *starts != NULL;
}

static void count_tool(struct tally *tally, const json_t *tool)
{
    const char *type = text_at(tool, "type");
    bool local = (equal(type, "tool_search") && equal(text_at(tool, "execution"), "client")) ||
                 (equal(type, "shell") &&
                  equal(text_at(json_object_get(tool, "environment"), "type"), "local"));

    if (local || starts_with_any(type, built_in_tools))
        tally->estimate->input += BUILT_IN_TOOL;
    else if (*type && !starts_with_any(type, plain_tools))
        give_up(tally, "the provider itself would run the tool", type);
}

static void count_block(struct tally *tally, const json_t *block)
{
    Portero__Estimate *estimate = tally->estimate;
    const char *type = text_at(block, "type");
    const char *source = text_at(json_object_get(block, "source"), "type");
    const json_t *cache = json_object_get(block, "cache_control");

    if (equal(type, "image"))
        estimate->input += ANTHROPIC_IMAGE;
    else if (equal(type, "image_url") || equal(type, "input_image") ||
             equal(type, "computer_screenshot"))
        estimate->input += OPENAI_IMAGE;
    else if (equal(type, "input_audio") || starts_with(type, "compact_2"))
        give_up(tally, "it holds", type);
    else if (equal(type, "tool_definition"))
        count_tool(tally, json_object_get(block, "definition"));

    tally->fills_context |=
        (equal(type, "document") && !equal(source, "text") && !equal(source, "content")) ||
        equal(type, "file") || equal(type, "input_file") || equal(type, "item_reference") ||
        (equal(type, "reasoning") && !is_set(block, "encrypted_content")) ||
        (!*type && is_set(block, "id") && !is_set(block, "role"));

    uint32_t minutes = !json_is_object(cache) ? 0 : equal(text_at(cache, "ttl"), "1h") ? 60 : 5;
    if (minutes > estimate->cache_minutes)
        estimate->cache_minutes = minutes;
}

/* Under these keys stands the caller's own JSON, which means nothing to the provider. */
static bool is_opaque(const json_t *object, const char *key)
{
    return equal(key, "input_schema") || equal(key, "parameters") || equal(key, "schema") ||
           ends_with(key, "metadata") ||
           (equal(key, "input") && ends_with(text_at(object, "type"), "tool_use") &&
            !is_set(object, "model"));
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
    if (is_set(value, "tools"))
        tally->estimate->input += TOOLS_PREAMBLE;
    json_array_foreach (json_object_get(value, "tools"), index, member)
        count_tool(tally, member);
    json_object_foreach (value, key, member)
        if (!is_opaque(value, key))
            walk(tally, member);
}

/* 0 if it is absent. */
static uint64_t count_at(struct tally *tally, const json_t *request, const char *key)
{
    double number = json_number_value(json_object_get(request, key));

    if (!is_set(request, key))
        return 0;
    if (number >= 1 && number <= LARGEST_COUNT && number == (double)(uint64_t)number)
        return (uint64_t)number;
    give_up(tally, "a whole number from 1 up is needed for", key);
    return 0;
}

static uint64_t most_output(struct tally *tally, const json_t *request, size_t length)
{
    Portero__Api api = tally->estimate->api;
    uint64_t most = count_at(
        tally, request, api == PORTERO__API__OPENAI_RESPONSES ? "max_output_tokens" : "max_tokens");

    if (api != PORTERO__API__OPENAI_CHAT)
        return most ? most : LARGEST_OUTPUT;

    uint64_t other = count_at(tally, request, "max_completion_tokens");
    uint64_t choices = count_at(tally, request, "n");
    most = other > most ? other : most;
    /* The rejected part of a prediction is charged as output. */
    return ((most ? most : LARGEST_OUTPUT) + (is_set(request, "prediction") ? length : 0)) *
           (choices ? choices : 1);
}

/* A dearer way to run a model goes before its name, as in "fast:MODEL", and needs its own price.
 * Any other word there could spell the start of a cheaper model's name, and get its price. */
static void read_model(struct tally *tally, const json_t *request)
{
    static const char *const keys[] = {"speed", "service_tier", "inference_geo"};
    AUTO_BUF struct buf name = BUF(512);

    for (size_t i = 0; i < COUNT(keys); i++) {
        AUTO_FREE char *word = xformat(" %.64s ", text_at(request, keys[i]));
        if (equal(word, "  ") || strstr(" auto default flex global standard standard_only ", word))
            continue;
        if (!strstr(" fast priority scale us eu ", word))
            give_up(tally, "it asks for the unknown mode", text_at(request, keys[i]));
        buf_format(&name, "%.64s:", text_at(request, keys[i]));
    }
    const char *model = text_at(request, "model");
    buf_add_text(&name, model);
    if (*model && !name.failed && is_name(buf_text(&name)) &&
        strlen(model) == json_string_length(json_object_get(request, "model")))
        set_text(&tally->estimate->model, xstrdup(buf_text(&name)));
    else
        give_up(tally, "it names no model", NULL);
}

static void read_keys(struct tally *tally, json_t *request)
{
    const char *key;
    json_t *member;

    /* Some servers match keys without regard to case, and would read another model or limit. */
    json_object_foreach (request, key, member)
        if (key[strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789_-")])
            give_up(tally, "it has the unknown field", key);
    for (const char *const *name = unbounded_keys; *name; name++)
        if (is_set(request, *name))
            give_up(tally, "it uses", *name);
    for (const char *const *name = remembering_keys; *name; name++)
        tally->fills_context |= is_set(request, *name);
    if (json_array_size(json_object_get(request, "context_management")))
        give_up(tally, "it uses", "context_management");
}

static Portero__Estimate *estimate_for(Portero__Api api)
{
    Portero__Estimate *estimate = xcalloc(1, sizeof(*estimate));

    portero__estimate__init(estimate);
    estimate->api = api;
    estimate->free = api == PORTERO__API__NO_API;
    if (!estimate->free)
        estimate->unbounded = xstrdup("its body is missing or larger than 32 MiB");
    return estimate;
}

Portero__Estimate *estimate_new(const char *method, const char *path)
{
    /* A server may take either character for the end of the path. */
    if (strpbrk(path, "%;"))
        return NULL;
    for (size_t i = 0; i < COUNT(routes); i++)
        if (equal(method, routes[i].method) && ends_with(path, routes[i].ending))
            return estimate_for(routes[i].api);
    /* Claude Code tests its connection, and reads its organisation's settings and policies. */
    if ((equal(method, "GET") || equal(method, "HEAD")) &&
        (equal(path, "/api/hello") || starts_with(path, "/api/claude_")))
        return estimate_for(PORTERO__API__NO_API);
    return NULL;
}

/* Parsed, a body of nothing but empty objects would take seventy times its size. */
static json_t *parse(const uint8_t *body, size_t length, size_t flags)
{
    size_t values = 0;
    bool quoted = false;

    for (size_t i = 0; i < length; i++) {
        if (body[i] == '"')
            quoted = !quoted;
        else if (body[i] == '\\')
            i++;
        else if (!quoted && (body[i] == ',' || body[i] == '[' || body[i] == '{'))
            values++;
    }
    return values > MAX_VALUES
               ? NULL
               : json_loadb((const char *)body, length, flags | JSON_ALLOW_NUL, NULL);
}

void estimate_read(Portero__Estimate *estimate, const void *body, size_t length)
{
    json_auto_t *request = parse(body, length, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL);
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
    read_keys(&tally, request);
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
    free(estimate);
}

/* A body that cannot be rewritten stays as it is, and then keeps its reservation. */
void estimate_ask_usage(struct buf *body)
{
    json_auto_t *request = parse(body->data, body->length, 0);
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
