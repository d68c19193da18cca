#include "tools/record/event.h"

#include <inttypes.h>

#include "proto/json_values.h"
#include "tools/record/rows.h"

enum {
    UID_HASH_SIZE = 16
};

static bool is_plain(ProtobufCBinaryData text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] < ' ' || text.data[i] > '~' || text.data[i] == '"' || text.data[i] == '\\')
            return false;
    return true;
}

void event_add_text(struct buf *out, const char *name, ProtobufCBinaryData text, size_t most)
{
    AUTO_BUF struct buf shown = BUF(64 * KIB);
    size_t kept = 0;

    if (text.len <= most && is_plain(text)) { /* as nearly all are, and a feed's time goes here */
        json_add_raw(out, name, "\"", 1);
        buf_add(out, text.data, text.len);
        buf_add_byte(out, '"');
        return;
    }
    if (most == VERBATIM) {
        json_add_bytes(out, name, text.data, text.len);
        return;
    }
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

static char *base64_of(const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    return sodium_bin2base64(xcalloc(size, 1), size, bytes, length, sodium_base64_VARIANT_ORIGINAL);
}

char *event_leaf_text(const struct event *event, ssize_t room)
{
    const struct buf *leaf = &event->leaf;
    return leaf->length && (ssize_t)(leaf->length * 4 / 3) < room
               ? base64_of(leaf->data, leaf->length)
               : NULL;
}

/* A restored store uses numbers again, so the hash is part of the uid. */
static char *uid_of(const struct event *event)
{
    char hash[2 * UID_HASH_SIZE + 1];

    return xformat("%s/%s/%s/%" PRIu64, event->source->log_name,
                   sodium_bin2hex(hash, sizeof(hash), event->hash.bytes, UID_HASH_SIZE),
                   event->record ? "record" : "checkpoint", event->seq);
}

static enum severity severity_of(const Record *record)
{
    if (record->trigger && record->trigger->basis == PORTERO__TRIGGER__BASIS__INJECTION)
        return SEVERITY_INJECTION;
    if ((outcome_refuses(record->outcome) && !record->probe) || record->kind == KIND(GAP))
        return SEVERITY_REFUSAL;
    return SEVERITY_ROUTINE;
}

int event_of_record(struct event *event, struct event_source *source, const Record *record,
                    struct fault *fault)
{
    *event = (struct event){.source = source,
                            .record = record,
                            .kind = record_kind_name(record->kind),
                            .severity = severity_of(record),
                            .time_ns = record->time_ns,
                            .seq = record->seq,
                            .leaf = BUF(SIZE_MAX),
                            .message = BUF(SIZE_MAX)};
    if (reader_leaf(source->reader, record->seq, &event->leaf, fault) < 0)
        return -1;
    event->hash = tree_leaf(buf_text(&event->leaf), event->leaf.length);
    event->uid = uid_of(event);
    event->owner = owners_of(&source->owners, source->reader, record);
    if (record->prune)
        event->owner.uid = record->prune->uid;
    row_detail(&event->message, record);
    return 0;
}

/* It has the time of its last record, so that it is the same event whenever it is exported. A user
 * of the daemon may not be shown that record. */
void event_of_checkpoint(struct event *event, const struct event_source *source,
                         const struct store_status *status, struct checkpoint tree)
{
    AUTO_MESSAGE Record *last = reader_get(source->reader, tree.size, &(struct fault){0});

    *event = (struct event){.source = source,
                            .status = status,
                            .kind = "checkpoint",
                            .time_ns = last ? last->time_ns : clock_wall_ns(),
                            .seq = tree.size,
                            .hash = tree.root,
                            .owner = {-1, "", ""},
                            .message = BUF(KIB)};
    event->uid = uid_of(event);
    buf_add_text(&event->message, "signed checkpoint");
}

void event_release(struct event *event)
{
    free(take_pointer(&event->uid));
    buf_free(&event->leaf);
    buf_free(&event->message);
}

static void put_bytes(const struct field_writer *writer, const char *name, ProtobufCBinaryData text,
                      size_t most)
{
    if (text.len)
        writer->text(writer->out, name, text, most);
}

static void put_text(const struct field_writer *writer, const char *name, const char *text)
{
    put_bytes(writer, name, wire_bytes(text), SHORT_TEXT);
}

static void put_number(const struct field_writer *writer, const char *name, uint64_t number)
{
    if (number)
        writer->number(writer->out, name, number > INT64_MAX ? INT64_MAX : (int64_t)number);
}

static void put_hash(const struct field_writer *writer, const char *name, ProtobufCBinaryData hash)
{
    char text[2 * SHA256_SIZE + 1];

    if (hash.len == SHA256_SIZE)
        put_text(writer, name, sodium_bin2hex(text, sizeof(text), hash.data, hash.len));
}

static void put_trigger(const struct field_writer *writer, const Portero__Trigger *trigger,
                        struct reader *reader)
{
    AUTO_BUF struct buf excerpt = BUF(SIZE_MAX);

    put_bytes(writer, "source", trigger->source, LONG_TEXT);
    put_hash(writer, "source_sha256", trigger->sha256);
    put_text(writer, "basis", trigger->basis ? trigger_basis_name(trigger->basis) : NULL);
    put_text(writer, "origin", origin_name(trigger->origin));
    if (trigger->excerpt_sha256.len && reader_blob(reader, trigger->excerpt_sha256, &excerpt))
        put_bytes(writer, "excerpt", bytes_of(&excerpt), LONG_TEXT);
}

static void put_result(const struct field_writer *writer, const Portero__Result *result)
{
    writer->number(writer->out, "status", result->status);
    put_number(writer, "bytes", result->bytes);
    put_number(writer, "sent_bytes", result->sent_bytes);
    put_hash(writer, "sent_sha256", result->sent_sha256);
}

static void put_record(const struct field_writer *writer, const Record *record)
{
    const Portero__Result *result = record->result;

    put_number(writer, "ref", record->ref);
    put_text(writer, "run", record->run);
    put_text(writer, "agent", record->agent);
    put_text(writer, "parent", record->parent);
    put_bytes(writer, "tool", record->tool, SHORT_TEXT);
    put_bytes(writer, "arg", record->arg, LONG_TEXT);
    put_bytes(writer, "target", record->target, LONG_TEXT);
    put_bytes(writer, "from", record->from, LONG_TEXT);
    put_text(writer, "op", record->op);
    put_text(writer, "outcome", record->outcome ? outcome_name(record->outcome) : NULL);
    put_text(writer, "rule", record->rule);
    put_text(writer, "approver", record->approver);
    put_text(writer, "reason", record->reason);
    put_text(writer, "via", record_via_name(record->via));
    put_bytes(writer, "exe", record->exe, SHORT_TEXT);
    put_text(writer, "jail", record->jail);
    put_number(writer, "count", record->count);
    put_hash(writer, "sha256", result && result->sha256.len ? result->sha256 : record->sha256);
    put_number(writer, "turn", record->turn);
    put_text(writer, "tool_call", record->tool_call);
    if (record->exchange)
        put_text(writer, "model", record->exchange->model);
    if (record->prune)
        put_number(writer, "records_through", record->prune->records_through);
    if (result)
        put_result(writer, result);
}

void event_write_fields(const struct event *event, const struct field_writer *writer)
{
    const struct store_status *status = event->status;

    put_text(writer, "kind", event->kind);
    if (!event->record) { /* these two must stay as they were signed */
        writer->text(writer->out, "checkpoint", wire_bytes(status->checkpoint), VERBATIM);
        writer->text(writer->out, "key", wire_bytes(status->key), VERBATIM);
        return;
    }
    AUTO_FREE char *hash = base64_of(event->hash.bytes, SHA256_SIZE);
    put_text(writer, "leaf_hash", hash);
    /* A schema has its own place for these two, but ClickHouse 18 reads only one level down. */
    put_text(writer, "requester", event->owner.name);
    if (event->owner.uid >= 0)
        writer->number(writer->out, "uid", event->owner.uid);
    put_text(writer, "profile", event->owner.profile);
    put_record(writer, event->record);
    if (event->record->trigger)
        put_trigger(writer, event->record->trigger, event->source->reader);
}
