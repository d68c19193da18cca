/* OCSF 1.3. An agent must not be able to hide an event by making it too long or too odd for a log
 * platform, so every text is escaped to plain UTF-8 and cut, and a line stays below 8 KiB. */
#include "tools/record/ocsf.h"

#include <inttypes.h>

#include "broker/record/tree.h"
#include "tools/record/rows.h"

enum {
    SHORT_TEXT = 120,
    LONG_TEXT = 600,
    MAX_EVENT = 7600,

    BASE_EVENT = 0,
    APPLICATION_LIFECYCLE = 6002,
    API_ACTIVITY = 6003,
    OTHER = 99,
};

struct event {
    int class, activity, severity;
    const char *activity_name, *code;
    int64_t time_ns;
    uint64_t seq;
};

/* At most `most` bytes between the quotes, and three dots if it was cut. */
static void add_text(struct buf *out, ProtobufCBinaryData text, size_t most)
{
    AUTO_BUF struct buf shown = BUF(64 * KIB);
    size_t at = 0, end = out->length + most;

    text_escape(&shown, text.data, text.len < most + 4 ? text.len : most + 4);
    buf_add_byte(out, '"');
    for (; at < shown.length && (out->length < end || (shown.data[at] & 0xc0) == 0x80); at++) {
        if (shown.data[at] == '"' || shown.data[at] == '\\')
            buf_add_byte(out, '\\');
        buf_add_byte(out, shown.data[at]);
    }
    buf_add_text(out, at < shown.length ? "...\"" : "\"");
}

static void add_member(struct buf *out, const char *opening, ProtobufCBinaryData text, size_t most)
{
    buf_add_text(out, opening);
    add_text(out, text, most);
}

static void open_event(struct buf *out, const struct ocsf *ocsf, struct event event)
{
    buf_format(out,
               "{\"class_uid\":%d,\"category_uid\":%d,\"activity_id\":%d,\"type_uid\":%d,"
               "\"activity_name\":\"%s\",\"severity_id\":%d,\"time\":%" PRId64 ","
               "\"metadata\":{\"version\":\"1.3.0\",\"profiles\":[\"host\"%s],"
               "\"product\":{\"name\":\"Portero\",\"vendor_name\":\"Portero\",\"version\":\"%s\"},"
               "\"event_code\":\"%s\",\"sequence\":%" PRIu64,
               event.class, event.class / 1000, event.activity, event.class * 100 + event.activity,
               event.activity_name, event.severity, event.time_ns / 1000000,
               event.class == API_ACTIVITY ? ",\"security_control\"" : "", PORTERO_VERSION,
               event.code, event.seq);
    AUTO_FREE char *uid =
        xformat("%s/%s/%" PRIu64, ocsf->log_name,
                equal(event.code, "checkpoint") ? event.code : "record", event.seq);
    add_member(out, ",\"uid\":", wire_bytes(uid), SHORT_TEXT);
    add_member(out, ",\"log_name\":", wire_bytes(ocsf->log_name), SHORT_TEXT);
    add_member(out, "},\"device\":{\"type_id\":0,\"hostname\":", wire_bytes(ocsf->host),
               SHORT_TEXT);
    buf_add_byte(out, '}');
}

static struct event classify(const Record *record)
{
    const char *kind = record_kind_name(record->kind);
    struct event event = {BASE_EVENT, OTHER, 1, kind, kind, record->time_ns, record->seq};
    const Portero__Trigger *trigger = record->trigger;

    if (record->kind == KIND(START) || record->kind == KIND(END)) {
        event.class = APPLICATION_LIFECYCLE;
        event.activity = record->kind == KIND(START) ? 3 : 4;
        event.activity_name = record->kind == KIND(START) ? "Start" : "Stop";
    } else if (record->outcome) {
        event.class = API_ACTIVITY;
    }
    if (trigger && trigger->basis == PORTERO__TRIGGER__BASIS__INJECTION)
        event.severity = 4;
    else if ((outcome_refuses(record->outcome) && !record->probe) || record->kind == KIND(GAP))
        event.severity = 3;
    return event;
}

static void add_decision(struct buf *out, const struct ocsf *ocsf, const Record *record)
{
    if (outcome_permits(record->outcome))
        buf_add_text(out, ",\"action_id\":1,\"disposition_id\":1,\"status_id\":1");
    else if (outcome_refuses(record->outcome))
        buf_add_text(out, ",\"action_id\":2,\"disposition_id\":2,\"status_id\":2");
    else
        buf_add_text(out, ",\"action_id\":99,\"disposition_id\":14,\"status_id\":99"); /* delayed */
    member_text(out, "status_code", outcome_name(record->outcome));
    if (record->count)
        member_number(out, "count", (int64_t)record->count);
    add_member(out, ",\"actor\":{\"app_name\":", wire_bytes(record->agent), SHORT_TEXT);
    add_member(out, ",\"session\":{\"uid\":", wire_bytes(record->run), SHORT_TEXT);
    add_member(out, "}},\"api\":{\"operation\":", record->tool, SHORT_TEXT);
    add_member(out, "},\"src_endpoint\":{\"hostname\":", wire_bytes(ocsf->host), SHORT_TEXT);
    add_member(out,
               "},\"resources\":[{\"name\":", record->target.len ? record->target : record->arg,
               LONG_TEXT);
    buf_add_text(out, "}]");
}

static void add_unmapped(struct buf *out, const struct ocsf *ocsf, const Record *record,
                         const struct buf *leaf)
{
    static const char *const fields[] = {"run",      "agent", "kind", "tool", "arg",    "rule",
                                         "approver", "via",   "exe",  "jail", "source", "basis"};
    AUTO_BUF struct buf text = BUF(SIZE_MAX);

    buf_add_text(out, ",\"unmapped\":{\"leaf_hash\":");
    base64_json(out, tree_leaf(buf_text(leaf), leaf->length).bytes, SHA256_SIZE);
    if (record->ref)
        member_number(out, "ref", (int64_t)record->ref);
    for (size_t i = 0; i < COUNT(fields); i++) {
        bool path = equal(fields[i], "arg") || equal(fields[i], "source");
        row_field(&text, record, row_field_find(fields[i]));
        if (text.length) {
            buf_format(out, ",\"%s\":", fields[i]);
            add_text(out, bytes_of(&text), path ? LONG_TEXT : SHORT_TEXT);
        }
        buf_truncate(&text, 0);
    }
    if (record->trigger && reader_blob(ocsf->reader, record->trigger->excerpt_sha256, &text))
        add_member(out, ",\"excerpt\":", bytes_of(&text), LONG_TEXT);
    buf_add_byte(out, '}');
}

int ocsf_record(struct buf *out, const struct ocsf *ocsf, const Record *record, struct fault *fault)
{
    AUTO_BUF struct buf leaf = BUF(SIZE_MAX), message = BUF(SIZE_MAX);
    struct event event = classify(record);
    size_t from = out->length;

    if (reader_leaf(ocsf->reader, record->seq, &leaf, fault) < 0)
        return -1;
    open_event(out, ocsf, event);
    row_detail(&message, record);
    add_member(out, ",\"message\":", bytes_of(&message), LONG_TEXT);
    if (event.class == API_ACTIVITY)
        add_decision(out, ocsf, record);
    if (event.class == APPLICATION_LIFECYCLE) {
        add_member(out,
                   ",\"app\":{\"vendor_name\":\"unknown\",\"name\":", wire_bytes(record->agent),
                   SHORT_TEXT);
        add_member(out, ",\"uid\":", wire_bytes(record->run), SHORT_TEXT);
        buf_add_byte(out, '}');
    }
    add_unmapped(out, ocsf, record, &leaf);
    if (out->length - from + leaf.length * 4 / 3 < MAX_EVENT) {
        buf_add_text(out, ",\"raw_data\":");
        base64_json(out, leaf.data, leaf.length);
    }
    buf_add_text(out, "}\n");
    return 0;
}

void ocsf_checkpoint(struct buf *out, const struct ocsf *ocsf, const struct store_status *status)
{
    open_event(out, ocsf,
               (struct event){BASE_EVENT, OTHER, 1, "checkpoint", "checkpoint", clock_wall_ns(),
                              status->size});
    buf_add_text(out, ",\"message\":\"signed checkpoint\",\"unmapped\":{\"kind\":\"checkpoint\"");
    member_text(out, "checkpoint", status->checkpoint);
    member_text(out, "key", status->key);
    buf_add_text(out, "}}\n");
}
