#include "broker/workers/conversation/reply.h"

enum {
    MAX_DRAFTS = 256,
    /* Where an API numbers only its tool calls, or nothing. */
    INDEX_THINKING = -3,
    INDEX_TEXT = -2,
    INDEX_OLD_CALL = -1,
};

static json_int_t number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static struct draft *find_draft(struct reply *reply, json_int_t choice, json_int_t index)
{
    for (size_t i = 0; i < reply->draft_count; i++)
        if (reply->drafts[i].choice == choice && reply->drafts[i].index == index)
            return &reply->drafts[i];
    return NULL;
}

static void drop_draft(struct reply *reply, struct draft *draft)
{
    json_decref(draft->block);
    buf_free(&draft->text);
    reply->draft_count--;
    memmove(draft, draft + 1,
            (size_t)(reply->drafts + reply->draft_count - draft) * sizeof(*draft));
}

static void close_draft(struct reply *reply, struct draft *draft)
{
    if (draft->text.failed)
        reply->problem = "a part of the reply is larger than 64 MiB";
    if (draft->text.length)
        json_object_set_new(draft->block, draft->member,
                            json_stringn(buf_text(&draft->text), draft->text.length));
    parts_of(draft->block, ROLE(MODEL), &reply->sink);
    drop_draft(reply, draft);
}

static void close_choice(struct reply *reply, json_int_t choice)
{
    for (size_t i = 0; i < reply->draft_count;)
        if (reply->drafts[i].choice == choice)
            close_draft(reply, &reply->drafts[i]);
        else
            i++;
}

/* Takes the block. */
static struct draft *open_draft(struct reply *reply, json_int_t choice, json_int_t index,
                                json_t *block)
{
    struct draft *earlier = find_draft(reply, choice, index);

    if (earlier || reply->draft_count == MAX_DRAFTS)
        close_draft(reply, earlier ? earlier : reply->drafts);
    if (!reply->drafts)
        reply->drafts = xcalloc(MAX_DRAFTS, sizeof(*reply->drafts));
    reply->drafts[reply->draft_count] = (struct draft){choice, index, block, "", BUF(MAX_BODY)};
    return &reply->drafts[reply->draft_count++];
}

static void extend(struct draft *draft, const char *member, const json_t *piece)
{
    if (!draft || !json_string_length(piece))
        return;
    draft->member = member;
    buf_add(&draft->text, json_string_value(piece), json_string_length(piece));
}

/* For a text that no event has announced. */
static void extend_text(struct reply *reply, json_int_t choice, json_int_t index,
                        const json_t *piece)
{
    struct draft *draft = find_draft(reply, choice, index);

    if (!draft && json_string_length(piece))
        draft =
            open_draft(reply, choice, index, json_pack("{sb}", "thought", index == INDEX_THINKING));
    extend(draft, "text", piece);
}

static void read_anthropic(struct reply *reply, const json_t *event, const char *type)
{
    const json_t *delta = json_object_get(event, "delta");
    json_t *block = json_object_get(event, "content_block");
    json_int_t index = number_in(event, "index");
    struct draft *draft = find_draft(reply, 0, index);

    if (equal(type, "content_block_start")) {
        draft = open_draft(reply, 0, index, json_incref(block));
        delta = block;
    }
    extend(draft, "text", json_object_get(delta, "text"));
    extend(draft, "thinking", json_object_get(delta, "thinking"));
    extend(draft, "input", json_object_get(delta, "partial_json"));
    if (draft && equal(type, "content_block_stop"))
        close_draft(reply, draft);
}

/* Each item comes whole at its end, so its pieces matter only if the stream breaks off. */
static void read_responses(struct reply *reply, const json_t *event, const char *type)
{
    const json_t *delta = json_object_get(event, "delta");
    json_t *item = json_object_get(event, "item");
    json_t *output = json_object_get(json_object_get(event, "response"), "output");
    json_int_t index = number_in(event, "output_index");
    struct draft *draft = find_draft(reply, 0, index);

    if (equal(type, "response.output_item.added")) {
        open_draft(reply, 0, index, json_incref(item));
    } else if (equal(type, "response.output_item.done")) {
        if (draft)
            drop_draft(reply, draft);
        parts_of(item, ROLE(MODEL), &reply->sink);
        reply->had_items = true;
    } else if (equal(type, "response.output_text.delta")) {
        if (!draft)
            draft = open_draft(reply, 0, index, json_object());
        extend(draft, "content", delta);
    } else if (equal(type, "response.function_call_arguments.delta")) {
        extend(draft, "arguments", delta);
    } else if (equal(type, "response.custom_tool_call_input.delta")) {
        extend(draft, "input", delta);
    } else if (json_array_size(output) && !reply->had_items) {
        while (reply->draft_count)
            drop_draft(reply, reply->drafts);
        parts_of(output, ROLE(MODEL), &reply->sink);
        reply->had_items = true;
    }
}

/* No event ends a call in Chat. Once the next begins, whole arguments are taken for its end. */
static void close_whole_calls(struct reply *reply, json_int_t choice)
{
    for (size_t i = 0; i < reply->draft_count;) {
        struct draft *draft = &reply->drafts[i];
        json_auto_t *arguments =
            draft->index < 0
                ? NULL
                : span_parse((struct span){buf_text(&draft->text), draft->text.length});
        if (draft->choice == choice && (draft->index < 0 || json_is_object(arguments)))
            close_draft(reply, draft);
        else
            i++;
    }
}

static void read_chat_call(struct reply *reply, json_int_t choice, json_int_t index, const char *id,
                           const json_t *function)
{
    struct draft *draft = find_draft(reply, choice, index);

    /* Some servers give every call the index 0. */
    if (!draft || (*id && !equal(id, api_text(draft->block, "id")))) {
        close_whole_calls(reply, choice);
        draft = open_draft(reply, choice, index, json_pack("{ssss}", "type", "function", "id", id));
    }
    if (*api_text(function, "name"))
        json_object_set(draft->block, "name", json_object_get(function, "name"));
    extend(draft, "arguments", json_object_get(function, "arguments"));
    extend(draft, "input", json_object_get(function, "input"));
}

static void read_chat(struct reply *reply, const json_t *choice)
{
    const json_t *delta = json_object_get(choice, "delta"), *call;
    const char *thinking = api_is_set(delta, "reasoning") ? "reasoning" : "reasoning_content";
    json_int_t number = number_in(choice, "index");
    size_t i;

    parts_of(json_object_get(choice, "message"), ROLE(MODEL), &reply->sink);
    extend_text(reply, number, INDEX_THINKING, json_object_get(delta, thinking));
    extend_text(reply, number, INDEX_TEXT, json_object_get(delta, "content"));
    extend_text(reply, number, INDEX_TEXT, json_object_get(delta, "refusal"));
    json_array_foreach (json_object_get(delta, "tool_calls"), i, call)
        read_chat_call(reply, number, number_in(call, "index"), api_text(call, "id"),
                       json_object_get(call, api_is_set(call, "custom") ? "custom" : "function"));
    if (api_is_set(delta, "function_call"))
        read_chat_call(reply, number, INDEX_OLD_CALL, "", json_object_get(delta, "function_call"));
    if (*api_text(choice, "finish_reason"))
        close_choice(reply, number);
}

static void read_gemini(struct reply *reply, const json_t *candidate)
{
    json_t *parts = json_object_get(json_object_get(candidate, "content"), "parts"), *part;
    json_int_t number = number_in(candidate, "index");
    size_t i;

    json_array_foreach (parts, i, part) {
        bool is_thought = json_is_true(json_object_get(part, "thought"));
        if (api_is_set(part, "text")) {
            parts_of(part, ROLE(MODEL), &reply->pieces);
            extend_text(reply, number, is_thought ? INDEX_THINKING : INDEX_TEXT,
                        json_object_get(part, "text"));
        } else {
            close_choice(reply, number);
            parts_of(part, ROLE(MODEL), &reply->sink);
        }
    }
    if (api_is_set(candidate, "finishReason"))
        close_choice(reply, number);
}

/* One event, or a whole reply. False if it has the shape of neither. */
static bool read_value(struct reply *reply, json_t *value)
{
    const char *type = api_text(value, "type");
    json_t *inner = json_object_get(value, "response"), *item;
    json_t *error = json_object_get(inner ? inner : value, "error");
    json_t *choices = json_object_get(value, "choices");
    json_t *candidates = json_object_get(inner ? inner : value, "candidates");
    json_t *whole = json_object_get(value, api_is_set(value, "output") ? "output" : "content");
    bool failed = (error && !json_is_null(error)) || equal(type, "error");
    size_t i;

    if (starts_with(type, "content_block_"))
        read_anthropic(reply, value, type);
    else if (starts_with(type, "response."))
        read_responses(reply, value, type);
    else
        parts_of(whole, ROLE(MODEL), &reply->sink);
    json_array_foreach (choices, i, item)
        read_chat(reply, item);
    json_array_foreach (candidates, i, item)
        read_gemini(reply, item);
    if (failed) {
        reply->problem = "the API reported an error";
        part_of_json(error ? error : value, ROLE(OTHER), &reply->sink);
    }
    return *type || whole || choices || candidates || failed;
}

static void end_event(struct reply *reply)
{
    struct span data = span_trim((struct span){buf_text(&reply->event), reply->event.length});
    json_auto_t *event = span_parse(data);

    if (reply->event.failed)
        reply->problem = "an event of the reply is larger than 64 MiB";
    else if (event)
        read_value(reply, event);
    else if (data.length && !span_is(data, "[DONE]"))
        reply->problem = "an event of the reply is no JSON";
    reply->had_events |= event != NULL;
    buf_free(&reply->event);
}

static void read_line(struct reply *reply, const char *line, size_t length)
{
    const size_t name = strlen("data:");

    length -= length && line[length - 1] == '\r';
    if (!length) {
        end_event(reply);
    } else if (length >= name && memcmp(line, "data:", name) == 0) {
        buf_add(&reply->event, line + name, length - name);
        buf_add_byte(&reply->event, '\n');
    }
}

/* By the body, as a Content-Type is often wrong or missing. */
static void find_form(struct reply *reply)
{
    const char *start = buf_text(&reply->input);

    buf_consume(&reply->input, strspn(start, " \t\r\n\xef\xbb\xbf")); /* and a byte order mark */
    if (reply->input.length)
        reply->form = *start == '{' || *start == '[' ? FORM_WHOLE : FORM_EVENTS;
    reply->event = BUF(MAX_BODY);
}

void reply_advance(struct reply *reply)
{
    if (reply->form == FORM_UNKNOWN)
        find_form(reply);
    if (reply->form != FORM_EVENTS)
        return;
    const char *start = buf_text(&reply->input), *end = start + reply->input.length, *line = start;
    for (const char *from = start + reply->scanned, *stop;
         (stop = memchr(from, '\n', (size_t)(end - from))); from = line = stop + 1)
        read_line(reply, line, (size_t)(stop - line));
    buf_consume(&reply->input, (size_t)(line - start));
    reply->scanned = reply->input.length;
}

static void read_document(struct reply *reply, struct span text)
{
    json_auto_t *value = span_parse(text);

    if (read_value(reply, value))
        return;
    reply->problem = "the reply has no known shape";
    part_of_text(text, ROLE(OTHER), &reply->sink);
}

void reply_end(struct reply *reply)
{
    struct span rest = {buf_text(&reply->input), reply->input.length}, element;

    if (reply->form == FORM_EVENTS) {
        read_line(reply, rest.start, rest.length);
        end_event(reply);
        if (!reply->had_events)
            reply->problem = "the reply has no known shape";
    } else if (span_enter(&rest, '[')) { /* Gemini's stream, unless it was asked for events */
        while (span_next(&rest, &element)) {
            json_auto_t *value = span_parse(element);
            read_value(reply, value);
        }
    } else if (rest.length) {
        read_document(reply, rest);
    }
    while (reply->draft_count)
        close_draft(reply, reply->drafts);
    free(reply->drafts);
    buf_free(&reply->input);
    buf_free(&reply->event);
}
