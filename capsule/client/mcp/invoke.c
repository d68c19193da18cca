/* One tools/call: from MCP arguments to a call on the broker, and from its end to a result that a
 * model can read. */
#include <sodium.h>

#include "capsule/client/mcp/mcp.h"
#include "proto/text.h"

enum {
    MAX_OUTPUT = 1024 * 1024,
    MAX_UNKNOWN_ARG = 4096,
};

struct call_input {
    struct list args, headers;
    const json_t *input;
    char *grant;
    bool append;
    off_t offset;
};

static void call_input_free(struct call_input *given)
{
    list_free(&given->args);
    list_free(&given->headers);
    free(given->grant);
}

static bool take_word(struct list *list, const json_t *value)
{
    if (rpc_string(value))
        list_add(list, rpc_string(value));
    return rpc_string(value) != NULL;
}

static bool take_value(struct call_input *given, enum mcp_use use, json_t *value)
{
    const char *key;
    json_t *item;
    size_t index;

    switch (use) {
    case USE_ARGUMENT:
        return take_word(&given->args, value);
    case USE_ARGV:
        json_array_foreach (value, index, item)
            if (!take_word(&given->args, item))
                return false;
        return json_array_size(value) > 0;
    case USE_GRANT:
        given->grant = json_is_object(value) ? rpc_dump(value, JSON_COMPACT) : NULL;
        return given->grant;
    case USE_BODY:
    case USE_INPUT:
        given->input = value;
        return rpc_is_string(value);
    case USE_SQL_PARAMS:
        if (!json_is_array(value) && !json_is_object(value))
            return false;
        list_take(&given->args, rpc_dump(value, JSON_COMPACT));
        return true;
    case USE_HEADERS:
        json_object_foreach (value, key, item) {
            if (!rpc_string(item))
                return false;
            list_take(&given->headers, xformat("%s: %s", key, rpc_string(item)));
        }
        return json_is_object(value);
    case USE_APPEND:
        given->append = json_is_true(value);
        return json_is_boolean(value);
    case USE_OFFSET:
        given->offset = json_integer_value(value);
        return json_is_integer(value) && given->offset >= 0;
    }
    return false;
}

/* An unknown argument is an error: one that was ignored could be "cc" or "dry_run". */
static int read_input(struct call_input *given, const struct mcp_tool *tool, json_t *arguments,
                      struct fault *fault)
{
    AUTO_JSON json_t *unknown = json_copy(arguments);

    for (const struct mcp_parameter *each = tool->parameters; each->name; each++) {
        json_t *value = json_object_get(arguments, each->name);
        bool absent = !value || json_is_null(value);
        if (absent ? mcp_is_required(each) : !take_value(given, each->use, value))
            return fail(fault, "the argument \"%s\" is %s", each->name,
                        absent ? "missing" : "not as its schema says");
        json_object_del(unknown, each->name);
    }
    if (json_object_size(unknown))
        return fail(fault, "there is no argument \"%.100s\"",
                    json_object_iter_key(json_object_iter(unknown)));
    return 0;
}

/* For the record of a tool that does not exist: its one string, or else all of its arguments. */
static void add_unknown_arguments(struct list *args, json_t *arguments)
{
    const char *only = rpc_string(json_object_iter_value(json_object_iter(arguments)));
    AUTO_FREE char *all = rpc_dump(arguments, JSON_COMPACT);

    if (json_object_size(arguments))
        list_take(args,
                  xstrndup(only && json_object_size(arguments) == 1 ? only : all, MAX_UNKNOWN_ARG));
}

static void add_text(json_t *content, const void *bytes, size_t length)
{
    json_array_append_new(content,
                          json_pack("{ss so}", "type", "text", "text", rpc_text(bytes, length)));
}

static void add_note(json_t *content, char *taken)
{
    add_text(content, taken, strlen(taken));
    free(taken);
}

static const char *image_type(const char *bytes, size_t length)
{
    if (length < 12)
        return NULL;
    return starts_with(bytes, "\x89PNG\r\n")                                 ? "image/png"
           : starts_with(bytes, "\xff\xd8\xff")                              ? "image/jpeg"
           : starts_with(bytes, "GIF8")                                      ? "image/gif"
           : starts_with(bytes, "RIFF") && memcmp(bytes + 8, "WEBP", 4) == 0 ? "image/webp"
                                                                             : NULL;
}

static void add_bytes(json_t *content, const struct buf *bytes, bool is_whole)
{
    const int variant = sodium_base64_VARIANT_ORIGINAL;
    const char *text = buf_text(bytes), *image = is_whole ? image_type(text, bytes->length) : NULL;

    if (strlen(text) == bytes->length) {
        add_text(content, text, bytes->length);
        return;
    }
    size_t size = sodium_base64_encoded_len(bytes->length, variant);
    AUTO_FREE char *encoded = xcalloc(size, 1);
    sodium_bin2base64(encoded, size, bytes->data, bytes->length, variant);
    json_array_append_new(
        content,
        image
            ? json_pack("{ss ss ss}", "type", "image", "mimeType", image, "data", encoded)
            : json_pack("{ss s{ss ss ss}}", "type", "resource", "resource", "uri", "portero:output",
                        "mimeType", "application/octet-stream", "blob", encoded));
}

static json_t *tool_result(json_t *content, bool is_error)
{
    return json_pack("{so sb}", "content", content, "isError", is_error);
}

static json_t *failure(const portero_call *call, int result, const char *hint)
{
    json_t *content = json_array();

    add_note(content, xformat("%s: %s%s%s", result == PORTERO_REFUSED ? "Refused" : "Failed",
                              portero_call_message(call), *hint ? "\n" : "", hint));
    json_t *answer = tool_result(content, true);
    if (result == PORTERO_REFUSED)
        json_object_set_new(answer, "_meta",
                            json_pack("{ss so}", "portero/outcome", portero_call_outcome(call),
                                      "portero/rule", rpc_text(call->rule, strlen(call->rule))));
    return answer;
}

/* So that the next part does not start in the middle of a character. */
static void drop_split_character(struct buf *text)
{
    for (size_t tail = 0; tail < 4 && tail < text->length; tail++) {
        if (utf8_valid(text->data, text->length - tail)) {
            buf_truncate(text, text->length - tail);
            return;
        }
    }
}

static void list_by_lines(struct buf *names)
{
    AUTO_BUF struct buf raw = *names;

    *names = BUF(8 * (size_t)MAX_OUTPUT);
    for (size_t at = 0; at < raw.length; at += strlen(buf_text(&raw) + at) + 1) {
        text_escape(names, raw.data + at, strlen(buf_text(&raw) + at));
        buf_add_byte(names, '\n');
    }
}

static json_t *success(portero_call *call, bool is_cut)
{
    struct buf *output = &call->output.kept;
    bool is_command = equal(call->tool, "terminal.run") || equal(call->tool, "agent.run");
    bool is_web = starts_with(call->tool, "web.");
    json_t *content = json_array();

    if (is_cut)
        drop_split_character(output);
    if (equal(call->tool, "fs.list"))
        list_by_lines(output);
    if (output->length || equal(call->tool, "fs.read"))
        add_bytes(content, output, !is_cut);
    if (call->errors.kept.length)
        add_note(content, xformat("Standard error:\n%s", buf_text(&call->errors.kept)));

    if (is_cut && equal(call->tool, "fs.read"))
        add_note(content, xformat("The file goes on at offset %lld.",
                                  (long long)call->offset + (long long)output->length));
    else if (is_cut)
        add_note(content, xstrdup("The call was ended here, as its output is over 1 MiB."));
    else if (is_command && (call->status || !json_array_size(content)))
        add_note(content, xformat("Exit status %d. %s", call->status, portero_call_message(call)));
    if (is_web && (call->status != 200 || !json_array_size(content)))
        add_note(content, xformat("HTTP status %d.", call->status));
    if (!json_array_size(content))
        add_note(content,
                 xstrdup(mcp_find_tool(call->tool)->traits & ONLY_READS ? "Nothing." : "Done."));
    return tool_result(content, is_command ? call->status || is_cut : call->status >= 400);
}

static portero_call *new_call(const char *tool, char *const *args, const struct mcp_hooks *hooks)
{
    portero_call *call = portero_call_new(tool, (const char *const *)args);

    if (!call)
        die("out of memory");
    portero_call_on_pending(call, hooks->on_pending, NULL);
    call->on_progress = hooks->on_progress;
    return call;
}

/* What cannot be carried out still goes to the broker, which records and refuses it. */
static json_t *have_refused(const char *tool, char *const *args, const char *hint)
{
    AUTO_CALL portero_call *call = new_call(tool, args, &(struct mcp_hooks){0});
    int result = portero_call_perform(call);

    return failure(call, result, hint);
}

static json_t *call_own(const struct mcp_tool *tool, json_t *arguments,
                        const struct mcp_hooks *hooks)
{
    __attribute__((cleanup(call_input_free))) struct call_input given = {0};
    struct fault fault;

    if (read_input(&given, tool, arguments, &fault) < 0) {
        AUTO_FREE char *hint = xformat("It was sent with no arguments, because %s.", fault.text);
        return have_refused(tool->name, NULL, hint);
    }
    AUTO_CALL portero_call *call = new_call(tool->name, given.args.items, hooks);
    for (size_t i = 0; i < given.headers.count; i++)
        if (portero_call_add_header(call, given.headers.items[i]) < 0)
            return failure(call, PORTERO_FAILED, "");
    portero_call_set_input(call, json_string_value(given.input), json_string_length(given.input));
    portero_call_set_grant(call, given.grant);
    portero_call_set_append(call, given.append);
    portero_call_set_output_limit(call, MAX_OUTPUT);
    call->offset = given.offset;

    int result = portero_call_perform(call);
    bool is_cut = result == PORTERO_FAILED && errno == EMSGSIZE &&
                  call->output.kept.length + call->errors.kept.length >= MAX_OUTPUT;
    return result < 0 && !is_cut ? failure(call, result, "") : success(call, is_cut);
}

static json_t *call_server(const char *server, const char *tool, json_t *arguments,
                           const struct mcp_hooks *hooks)
{
    AUTO_CALL portero_call *call = new_call(server, (char *[]){(char *)tool, NULL}, hooks);
    AUTO_FREE char *body = rpc_dump(arguments, JSON_COMPACT);

    portero_call_set_input(call, body, strlen(body));
    int result = portero_call_perform(call);
    if (result < 0)
        return failure(call, result, "");

    AUTO_JSON json_t *answer = rpc_parse(buf_text(&call->output.kept), call->output.kept.length);
    if (!json_is_object(answer))
        return failure(call, client_fail(call, EPROTO, "cannot read the server's result"), "");
    if (!json_is_array(json_object_get(answer, "content")))
        json_object_set_new(answer, "content", json_array());
    /* These belong to the other connection, and must not pass for Portero's own. */
    json_object_del(answer, "resultType");
    json_object_del(answer, "_meta");
    return json_incref(answer);
}

json_t *mcp_call_tool(const char *name, json_t *arguments, const struct mcp_hooks *hooks)
{
    const char *inner;
    AUTO_FREE char *resolved = mcp_resolve(name, &inner);
    const struct mcp_tool *tool = mcp_find_tool(resolved);
    AUTO_LIST struct list args = {0};

    if (inner)
        return call_server(resolved, inner, arguments, hooks);
    if (tool)
        return call_own(tool, arguments, hooks);
    if (!starts_with(resolved, "mcp.")) /* there, an argument would name a tool to run */
        add_unknown_arguments(&args, arguments);
    return have_refused(resolved, args.items, "");
}
