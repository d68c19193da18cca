/* OTLP logs in their JSON encoding: one ExportLogsServiceRequest a line. In that encoding names are
 * in lowerCamelCase, an enum is its number, and a 64-bit number is a string. */
#include <inttypes.h>

#include "proto/json_values.h"
#include "tools/record/event.h"

enum {
    MAX_LEAF_TEXT = 4096
};

static void add_digits(struct buf *out, const char *name, int64_t number)
{
    char digits[24];

    snprintf(digits, sizeof(digits), "%" PRId64, number);
    json_add_text(out, name, digits);
}

static void begin_attribute(struct buf *out, const char *prefix, const char *name)
{
    char key[64];

    snprintf(key, sizeof(key), "%s%s", prefix, name);
    json_begin_object(out, NULL);
    event_add_text(out, "key", wire_bytes(key), sizeof(key));
    json_begin_object(out, "value");
}

static void end_attribute(struct buf *out)
{
    json_end_object(out);
    json_end_object(out);
}

/* One that OpenTelemetry's conventions name. */
static void add_known(struct buf *out, const char *name, const char *text)
{
    if (!*text)
        return;
    begin_attribute(out, "", name);
    event_add_text(out, "stringValue", wire_bytes(text), SHORT_TEXT);
    end_attribute(out);
}

static void add_own_text(struct buf *out, const char *name, ProtobufCBinaryData text, size_t most)
{
    begin_attribute(out, "portero.", name);
    event_add_text(out, "stringValue", text, most);
    end_attribute(out);
}

static void add_own_number(struct buf *out, const char *name, int64_t number)
{
    begin_attribute(out, "portero.", name);
    add_digits(out, "intValue", number);
    end_attribute(out);
}

static void begin_request(struct buf *out, const struct event_source *source)
{
    json_begin_object(out, NULL);
    json_begin_array(out, "resourceLogs");
    json_begin_object(out, NULL);

    json_begin_object(out, "resource");
    json_begin_array(out, "attributes");
    add_known(out, "service.name", "portero");
    add_known(out, "service.version", PORTERO_VERSION);
    add_known(out, "service.instance.id", source->log_name);
    add_known(out, "host.name", source->host);
    json_end_array(out);
    json_end_object(out);

    json_begin_array(out, "scopeLogs");
    json_begin_object(out, NULL);
    json_begin_object(out, "scope");
    json_add_text(out, "name", "portero");
    json_add_text(out, "version", PORTERO_VERSION);
    json_end_object(out);
    json_begin_array(out, "logRecords");
}

static void end_request(struct buf *out)
{
    for (int depth = 0; depth < 3; depth++) { /* logRecords, scopeLogs, resourceLogs */
        json_end_array(out);
        json_end_object(out);
    }
    buf_add_byte(out, '\n');
}

static void add_attributes(struct buf *out, const struct event *event)
{
    AUTO_FREE char *leaf = event_leaf_text(event, MAX_LEAF_TEXT);
    char text[32];

    json_begin_array(out, "attributes");
    add_known(out, "log.record.uid", event->uid);
    snprintf(text, sizeof(text), "portero.%s", event->kind);
    add_known(out, "event.name", text);
    snprintf(text, sizeof(text), "%" PRId64, event->owner.uid);
    add_known(out, "user.id", event->owner.uid < 0 ? "" : text);
    add_known(out, "user.name", event->owner.name);
    add_own_number(out, "seq", (int64_t)event->seq);
    event_write_fields(event, &(struct field_writer){out, add_own_text, add_own_number});
    if (leaf)
        add_own_text(out, "raw_data", wire_bytes(leaf), SIZE_MAX);
    json_end_array(out);
}

static void add_log_record(struct buf *out, const struct event *event)
{
    static const struct {
        int number;
        const char *text;
    } severities[] = {
        [SEVERITY_ROUTINE] = {9, "INFO"},
        [SEVERITY_REFUSAL] = {13, "WARN"},
        [SEVERITY_INJECTION] = {17, "ERROR"},
    };

    json_begin_object(out, NULL);
    add_digits(out, "timeUnixNano", event->time_ns < 0 ? 0 : event->time_ns);
    add_digits(out, "observedTimeUnixNano", clock_wall_ns());
    json_add_int(out, "severityNumber", severities[event->severity].number);
    json_add_text(out, "severityText", severities[event->severity].text);
    json_begin_object(out, "body");
    event_add_text(out, "stringValue",
                   event->message.length ? bytes_of(&event->message) : wire_bytes(event->kind),
                   LONG_TEXT);
    json_end_object(out);
    add_attributes(out, event);
    json_end_object(out);
}

const struct event_format otlp_format = {"Content-Type: application/json", begin_request,
                                         add_log_record, end_request};
