/* OCSF 1.4: one event a line, which stays below 8 KiB. */
#include <inttypes.h>

#include "proto/json_values.h"
#include "tools/record/event.h"

#define OCSF_VERSION "1.4.0"

enum {
    MAX_EVENT = 7600,

    BASE_EVENT = 0,
    APPLICATION_LIFECYCLE = 6002,
    API_ACTIVITY = 6003,

    ALLOWED = 1, /* as an action and as a disposition; as a status, success */
    DENIED = 2,  /* as a disposition, blocked; as a status, failure */
    DELAYED = 14,
    OTHER = 99,
};

struct type {
    int class, activity;
    const char *activity_name;
};

static void add_short(struct buf *out, const char *name, const char *text)
{
    event_add_text(out, name, wire_bytes(text), SHORT_TEXT);
}

static struct type type_of(const struct event *event)
{
    const Record *record = event->record;

    if (record && record->kind == KIND(START))
        return (struct type){APPLICATION_LIFECYCLE, 3, "Start"};
    if (record && record->kind == KIND(END))
        return (struct type){APPLICATION_LIFECYCLE, 4, "Stop"};
    return (struct type){record && record->outcome ? API_ACTIVITY : BASE_EVENT, OTHER, event->kind};
}

static void add_metadata(struct buf *out, const struct event *event, struct type type)
{
    json_begin_object(out, "metadata");
    json_add_text(out, "version", OCSF_VERSION);
    json_add_texts(out, "profiles", (char *[]){"host", "security_control"},
                   type.class == API_ACTIVITY ? 2 : 1);
    json_begin_object(out, "product");
    json_add_text(out, "name", "Portero");
    json_add_text(out, "vendor_name", "Portero");
    json_add_text(out, "version", PORTERO_VERSION);
    json_end_object(out);
    json_add_text(out, "event_code", event->kind);
    json_add_uint(out, "sequence", event->seq);
    add_short(out, "uid", event->uid);
    add_short(out, "log_name", event->source->log_name);
    json_end_object(out);
}

static void add_base(struct buf *out, const struct event *event, struct type type)
{
    static const int severities[] = {
        [SEVERITY_ROUTINE] = 1, [SEVERITY_REFUSAL] = 3, [SEVERITY_INJECTION] = 4};

    json_add_int(out, "class_uid", type.class);
    json_add_int(out, "category_uid", type.class / 1000);
    json_add_int(out, "activity_id", type.activity);
    json_add_int(out, "type_uid", type.class * 100 + type.activity);
    json_add_text(out, "activity_name", type.activity_name);
    json_add_int(out, "severity_id", severities[event->severity]);
    json_add_int(out, "time", event->time_ns / 1000000);
    add_metadata(out, event, type);
    json_begin_object(out, "device");
    json_add_int(out, "type_id", 0);
    add_short(out, "hostname", event->source->host);
    json_end_object(out);
    event_add_text(out, "message", bytes_of(&event->message), LONG_TEXT);
}

/* The schema wants a name beside each id that is "other". */
static void add_outcome(struct buf *out, Outcome outcome)
{
    int id = outcome_permits(outcome) ? ALLOWED : outcome_refuses(outcome) ? DENIED : OTHER;

    json_add_int(out, "action_id", id);
    json_add_int(out, "disposition_id", id == OTHER ? DELAYED : id);
    json_add_int(out, "status_id", id);
    if (id == OTHER) {
        json_add_text(out, "action", outcome_name(outcome));
        json_add_text(out, "status", outcome_name(outcome));
    }
    json_add_text(out, "status_code", outcome_name(outcome));
}

static void add_actor(struct buf *out, const Record *record, struct owner owner)
{
    AUTO_FREE char *uid = xformat("%" PRId64, owner.uid);
    bool has_user = owner.uid >= 0;

    if (!has_user && !*record->run && !record->outcome)
        return;
    json_begin_object(out, "actor");
    if (*record->run || !has_user) {
        add_short(out, "app_name", record->agent);
        json_begin_object(out, "session");
        add_short(out, "uid", record->run);
        json_end_object(out);
    }
    if (has_user) {
        json_begin_object(out, "user");
        if (*owner.name)
            add_short(out, "name", owner.name);
        json_add_text(out, "uid", uid);
        json_end_object(out);
    }
    json_end_object(out);
}

static void add_api_activity(struct buf *out, const struct event *event)
{
    const Record *record = event->record;

    add_outcome(out, record->outcome);
    if (record->count)
        json_add_uint(out, "count", record->count);

    json_begin_object(out, "api");
    event_add_text(out, "operation", record->tool, SHORT_TEXT);
    json_end_object(out);

    json_begin_object(out, "src_endpoint");
    add_short(out, "hostname", event->source->host);
    json_end_object(out);

    json_begin_array(out, "resources");
    json_begin_object(out, NULL);
    event_add_text(out, "name", record->target.len ? record->target : record->arg, LONG_TEXT);
    json_end_object(out);
    json_end_array(out);
}

static void add_application(struct buf *out, const Record *record)
{
    json_begin_object(out, "app");
    json_add_text(out, "vendor_name", "unknown");
    add_short(out, "name", record->agent);
    add_short(out, "uid", record->run);
    json_end_object(out);
}

static void add_event(struct buf *out, const struct event *event)
{
    struct type type = type_of(event);
    size_t from = out->length;

    json_begin_object(out, NULL);
    add_base(out, event, type);
    if (event->record)
        add_actor(out, event->record, event->owner);
    if (type.class == API_ACTIVITY)
        add_api_activity(out, event);
    if (type.class == APPLICATION_LIFECYCLE)
        add_application(out, event->record);
    json_begin_object(out, "unmapped");
    event_write_fields(event, &(struct field_writer){out, event_add_text, json_add_int});
    json_end_object(out);

    AUTO_FREE char *leaf = event_leaf_text(event, MAX_EVENT - (ssize_t)(out->length - from));
    if (leaf)
        event_add_text(out, "raw_data", wire_bytes(leaf), SIZE_MAX);
    json_end_object(out);
    buf_add_byte(out, '\n');
}

const struct event_format ocsf_format = {"Content-Type: application/x-ndjson", .add = add_event};
