/* OCSF 1.4. An agent must not be able to hide an event by making it too long or too odd for a log
 * platform, so every text is escaped to plain UTF-8 and cut, and a line stays below 8 KiB. */
#include "tools/record/ocsf.h"

#include <inttypes.h>

#include "proto/json_values.h"
#include "tools/record/rows.h"

#define OCSF_VERSION "1.4.0"

enum {
    SHORT_TEXT = 120,
    LONG_TEXT = 600,
    MAX_EVENT = 7600,
    UID_HASH_SIZE = 16,

    BASE_EVENT = 0,
    APPLICATION_LIFECYCLE = 6002,
    API_ACTIVITY = 6003,

    ALLOWED = 1, /* as an action and as a disposition; as a status, success */
    DENIED = 2,  /* as a disposition, blocked; as a status, failure */
    DELAYED = 14,
    OTHER = 99,
};

struct event {
    int class, activity, severity;
    const char *activity_name, *code;
    int64_t time_ns;
    uint64_t seq;
    struct hash hash; /* a record's leaf hash, or a checkpoint's root */
};

/* About `most` bytes between the quotes, and three dots if it was cut. */
static void add_text(struct buf *out, const char *name, ProtobufCBinaryData text, size_t most)
{
    AUTO_BUF struct buf shown = BUF(64 * KIB);
    size_t kept = 0;

    text_escape(&shown, text.data, text.len < most + 4 ? text.len : most + 4);
    for (size_t used = 0; kept < shown.length && (used < most || (shown.data[kept] & 0xc0) == 0x80);
         kept++)
        used += shown.data[kept] == '"' || shown.data[kept] == '\\' ? 2 : 1;
    if (kept < shown.length) {
        buf_truncate(&shown, kept);
        buf_add_text(&shown, "...");
    }
    json_add_bytes(out, name, shown.data, shown.length);
    out->failed |= shown.failed;
}

static void add_short(struct buf *out, const char *name, const char *text)
{
    add_text(out, name, wire_bytes(text), SHORT_TEXT);
}

static void add_base64(struct buf *out, const char *name, const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    AUTO_FREE char *text = xcalloc(size, 1);

    json_add_text(out, name,
                  sodium_bin2base64(text, size, bytes, length, sodium_base64_VARIANT_ORIGINAL));
}

/* A restored store uses numbers again, so the hash is part of the uid. */
static void add_uid(struct buf *out, const struct ocsf *ocsf, const struct event *event)
{
    char hash[2 * UID_HASH_SIZE + 1];
    AUTO_FREE char *uid =
        xformat("%s/%s/%s/%" PRIu64, ocsf->log_name,
                sodium_bin2hex(hash, sizeof(hash), event->hash.bytes, UID_HASH_SIZE),
                equal(event->code, "checkpoint") ? event->code : "record", event->seq);

    add_short(out, "uid", uid);
}

static void add_metadata(struct buf *out, const struct ocsf *ocsf, const struct event *event)
{
    json_begin_object(out, "metadata");
    json_add_text(out, "version", OCSF_VERSION);
    json_add_texts(out, "profiles", (char *[]){"host", "security_control"},
                   event->class == API_ACTIVITY ? 2 : 1);
    json_begin_object(out, "product");
    json_add_text(out, "name", "Portero");
    json_add_text(out, "vendor_name", "Portero");
    json_add_text(out, "version", PORTERO_VERSION);
    json_end_object(out);
    json_add_text(out, "event_code", event->code);
    json_add_uint(out, "sequence", event->seq);
    add_uid(out, ocsf, event);
    add_short(out, "log_name", ocsf->log_name);
    json_end_object(out);
}

static void begin_event(struct buf *out, const struct ocsf *ocsf, const struct event *event)
{
    json_begin_object(out, NULL);
    json_add_int(out, "class_uid", event->class);
    json_add_int(out, "category_uid", event->class / 1000);
    json_add_int(out, "activity_id", event->activity);
    json_add_int(out, "type_uid", event->class * 100 + event->activity);
    json_add_text(out, "activity_name", event->activity_name);
    json_add_int(out, "severity_id", event->severity);
    json_add_int(out, "time", event->time_ns / 1000000);
    add_metadata(out, ocsf, event);
    json_begin_object(out, "device");
    json_add_int(out, "type_id", 0);
    add_short(out, "hostname", ocsf->host);
    json_end_object(out);
}

static void end_event(struct buf *out)
{
    json_end_object(out);
    buf_add_byte(out, '\n');
}

static struct event classify(const Record *record, struct hash hash)
{
    const char *kind = record_kind_name(record->kind);
    struct event event = {BASE_EVENT, OTHER, 1, kind, kind, record->time_ns, record->seq, hash};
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
    AUTO_FREE char *uid = xformat("%" PRId64, record->prune ? record->prune->uid : owner.uid);
    bool has_user = record->prune || owner.uid >= 0;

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

static void add_api_activity(struct buf *out, const struct ocsf *ocsf, const Record *record)
{
    add_outcome(out, record->outcome);
    if (record->count)
        json_add_uint(out, "count", record->count);

    json_begin_object(out, "api");
    add_text(out, "operation", record->tool, SHORT_TEXT);
    json_end_object(out);

    json_begin_object(out, "src_endpoint");
    add_short(out, "hostname", ocsf->host);
    json_end_object(out);

    json_begin_array(out, "resources");
    json_begin_object(out, NULL);
    add_text(out, "name", record->target.len ? record->target : record->arg, LONG_TEXT);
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

static void add_unmapped(struct buf *out, const struct ocsf *ocsf, const Record *record,
                         struct hash hash, const char *profile)
{
    static const char *const fields[] = {
        "run",    "agent", "kind",      "tool",       "arg",         "rule",   "approver",
        "via",    "exe",   "jail",      "source",     "basis",       "origin", "op",
        "sha256", "turn",  "tool_call", "sent_bytes", "sent_sha256", "parent"};
    AUTO_BUF struct buf text = BUF(SIZE_MAX);

    json_begin_object(out, "unmapped");
    add_base64(out, "leaf_hash", hash.bytes, SHA256_SIZE);
    if (*profile)
        add_short(out, "profile", profile);
    if (*record->reason)
        add_short(out, "reason", record->reason);
    if (record->ref)
        json_add_uint(out, "ref", record->ref);
    for (size_t i = 0; i < COUNT(fields); i++) {
        bool path = equal(fields[i], "arg") || equal(fields[i], "source");
        row_field(&text, record, row_field_find(fields[i]));
        if (text.length)
            add_text(out, fields[i], bytes_of(&text), path ? LONG_TEXT : SHORT_TEXT);
        buf_truncate(&text, 0);
    }
    if (record->trigger && reader_blob(ocsf->reader, record->trigger->excerpt_sha256, &text))
        add_text(out, "excerpt", bytes_of(&text), LONG_TEXT);
    json_end_object(out);
}

int ocsf_record(struct buf *out, struct ocsf *ocsf, const Record *record, struct fault *fault)
{
    AUTO_BUF struct buf leaf = BUF(SIZE_MAX), message = BUF(SIZE_MAX);
    size_t from = out->length;

    if (reader_leaf(ocsf->reader, record->seq, &leaf, fault) < 0)
        return -1;
    struct event event = classify(record, tree_leaf(buf_text(&leaf), leaf.length));
    struct owner owner = owners_of(&ocsf->owners, ocsf->reader, record);

    begin_event(out, ocsf, &event);
    add_actor(out, record, owner);
    row_detail(&message, record);
    add_text(out, "message", bytes_of(&message), LONG_TEXT);
    if (event.class == API_ACTIVITY)
        add_api_activity(out, ocsf, record);
    if (event.class == APPLICATION_LIFECYCLE)
        add_application(out, record);
    add_unmapped(out, ocsf, record, event.hash, owner.profile);
    if (out->length - from + leaf.length * 4 / 3 < MAX_EVENT)
        add_base64(out, "raw_data", leaf.data, leaf.length);
    end_event(out);
    return 0;
}

/* It has the time of its last record, so that it is the same event whenever it is exported. A user
 * of the daemon may not be shown that record. */
void ocsf_checkpoint(struct buf *out, const struct ocsf *ocsf, const struct store_status *status,
                     struct checkpoint tree)
{
    AUTO_MESSAGE Record *last = reader_get(ocsf->reader, tree.size, &(struct fault){0});

    begin_event(out, ocsf,
                &(struct event){BASE_EVENT, OTHER, 1, "checkpoint", "checkpoint",
                                last ? last->time_ns : clock_wall_ns(), tree.size, tree.root});
    json_add_text(out, "message", "signed checkpoint");
    json_begin_object(out, "unmapped");
    json_add_text(out, "kind", "checkpoint");
    json_add_text(out, "checkpoint", status->checkpoint);
    json_add_text(out, "key", status->key);
    json_end_object(out);
    end_event(out);
}
