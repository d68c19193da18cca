#include "broker/workers/conversation/request.h"

enum {
    MAX_MEMBERS = 256,
    SMALL_SETTING = 1024, /* a larger one, such as the tools, is a part of its own */
};

struct members {
    struct {
        struct span key, value;
    } items[MAX_MEMBERS];
    size_t count;
};

static bool has_name(struct span key, const char *name)
{
    return key.length >= 2 && span_is((struct span){key.start + 1, key.length - 2}, name);
}

/* Gemini's Code Assist wraps the usual request in a member "request". */
static bool split(struct span object, struct members *members, bool may_wrap)
{
    struct span key, value;

    if (!span_enter(&object, '{'))
        return false;
    while (span_next(&object, &key)) {
        if (!span_next(&object, &value) || members->count == MAX_MEMBERS)
            return false;
        if (may_wrap && has_name(key, "request") && *value.start == '{') {
            if (!split(value, members, false))
                return false;
            continue;
        }
        members->items[members->count].key = key;
        members->items[members->count++].value = value;
    }
    return span_is(span_trim(object), "}");
}

static void read_message(struct request *request, struct span message, Portero__Turn__Role role)
{
    struct seen_key key = seen_extend(seen_kind(role == ROLE(USER) ? "user" : "system"), message);

    if (request->is_full || (!request->at_last && seen_has(key)))
        return;
    json_auto_t *value = span_parse(message);
    if (value)
        parts_of(value, role, &request->sink);
    else
        part_of_text(message, ROLE(OTHER), &request->sink);
    if (!request->is_full)
        seen_add(key);
}

static void read_history(struct request *request, struct span history)
{
    struct span last = history, next;
    uint64_t count = 0;

    for (bool is_list = span_enter(&history, '['); is_list && span_next(&history, &next); count++) {
        if (count)
            read_message(request, last, ROLE(USER));
        last = next;
    }
    request->position =
        seen_extend(request->position, (struct span){(char *)&count, sizeof(count)});
    request->at_last = true;
    read_message(request, last, ROLE(USER));
    request->at_last = false;
}

static void add_setting(json_t *settings, struct span key, struct span raw)
{
    json_auto_t *name = span_parse(key);
    json_t *value = span_parse(raw);

    drop_cache_hints(value);
    json_object_set_new(settings, text_of(name).start, value);
}

static void read_setting(struct request *request, json_t *small, struct span key, struct span raw)
{
    if (raw.length <= SMALL_SETTING) {
        add_setting(small, key, raw);
    } else if (seen_add(seen_extend(seen_extend(seen_kind("setting"), key), raw))) {
        json_auto_t *own = json_object();
        add_setting(own, key, raw);
        if (json_object_size(own))
            part_of_json(own, ROLE(SETTINGS), &request->sink);
        else
            part_of_text(raw, ROLE(OTHER), &request->sink);
    }
}

static bool is_history(struct span key)
{
    return has_name(key, "messages") || has_name(key, "input") || has_name(key, "contents");
}

static bool is_system(struct span key)
{
    return has_name(key, "system") || has_name(key, "instructions") ||
           has_name(key, "systemInstruction") || has_name(key, "system_instruction");
}

bool request_read(struct request *request, struct span body)
{
    struct members members = {0};
    json_auto_t *settings = json_object();

    if (!split(body, &members, true))
        return false;
    request->position = seen_kind("position");
    for (size_t i = 0; i < members.count; i++) {
        struct span key = members.items[i].key, value = members.items[i].value;
        if (has_name(key, "previous_response_id"))
            request->position = seen_extend(request->position, value);
        else if (is_system(key))
            read_message(request, value, ROLE(SYSTEM));
        else if (!is_history(key))
            read_setting(request, settings, key, value);
    }
    request->position = seen_extend(request->position, text_of(json_object_get(settings, "model")));
    if (*api_text(settings, "model"))
        request->model = xstrdup(api_text(settings, "model"));
    if (json_object_size(settings))
        part_of_json(settings, ROLE(SETTINGS), &request->sink);
    for (size_t i = 0; i < members.count; i++)
        if (is_history(members.items[i].key))
            read_history(request, members.items[i].value);
    return true;
}
