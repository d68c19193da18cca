/* A record as JSON. Everything in a record may have been chosen by an agent, so all of it is
 * quoted. Bundles hold this text, and are checked against it: a field that exists never changes its
 * form. */
#include "broker/query/render.h"

#include <inttypes.h>
#include <jansson.h>
#include <sodium.h>

#include "proto/text.h"

#define NAME_IN(names, number) ((size_t)(number) < COUNT(names) ? (names)[number] : "unknown")

const char *record_kind_name(Portero__Record__Kind kind)
{
    static const char *const names[] = {"unknown", "attempt", "start",  "end",  "result",
                                        "repeat",  "gap",     "revoke", "prune"};
    return NAME_IN(names, kind);
}

const char *record_via_name(Portero__Record__Via via)
{
    static const char *const names[] = {"", "broker", "proxy", "witness"};
    return NAME_IN(names, via);
}

const char *trigger_basis_name(Portero__Trigger__Basis basis)
{
    static const char *const names[] = {"unknown", "mentioned", "suspected", "injection"};
    return NAME_IN(names, basis);
}

static const char *strength_name(Portero__Record__Strength strength)
{
    static const char *const names[] = {"", "enforced", "watched"};
    return NAME_IN(names, strength);
}

void base64_json(struct buf *out, const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);

    buf_add_byte(out, '"');
    char *room = (char *)buf_reserve(out, size);
    if (room) {
        sodium_bin2base64(room, size, length ? bytes : "", length, sodium_base64_VARIANT_ORIGINAL);
        buf_commit(out, size - 1);
    }
    buf_add_byte(out, '"');
}

static void member(struct buf *out, const char *name)
{
    buf_add_text(out, ",\"");
    buf_add_text(out, name);
    buf_add_text(out, "\":");
}

void member_bytes(struct buf *out, const char *name, ProtobufCBinaryData bytes)
{
    member(out, name);
    text_json(out, bytes.data, bytes.len);
}

void member_text(struct buf *out, const char *name, const char *text)
{
    member_bytes(out, name, wire_bytes(text));
}

void member_number(struct buf *out, const char *name, int64_t number)
{
    member(out, name);
    buf_format(out, "%" PRId64, number);
}

void member_time(struct buf *out, const char *name, int64_t nanoseconds)
{
    member(out, name);
    buf_add_byte(out, '"');
    text_time(out, nanoseconds);
    buf_add_byte(out, '"');
}

void member_list(struct buf *out, const char *name, const ProtobufCBinaryData *items, size_t count)
{
    member(out, name);
    buf_add_byte(out, '[');
    for (size_t i = 0; i < count; i++) {
        buf_add_text(out, i ? "," : "");
        text_json(out, items[i].data, items[i].len);
    }
    buf_add_byte(out, ']');
}

static void optional_bytes(struct buf *out, const char *name, ProtobufCBinaryData bytes)
{
    if (bytes.len)
        member_bytes(out, name, bytes);
}

static void optional_text(struct buf *out, const char *name, const char *text)
{
    optional_bytes(out, name, wire_bytes(text));
}

static void optional_number(struct buf *out, const char *name, uint64_t number)
{
    if (number)
        member_number(out, name, (int64_t)number);
}

static void optional_hash(struct buf *out, const char *name, ProtobufCBinaryData hash)
{
    if (!hash.len)
        return;
    member(out, name);
    buf_add_byte(out, '"');
    text_hex(out, hash.data, hash.len);
    buf_add_byte(out, '"');
}

void trigger_json(struct buf *out, const Portero__Trigger *trigger, struct reader *reader)
{
    AUTO_BUF struct buf excerpt = BUF(16 * MIB);

    buf_add_text(out, "{\"source\":");
    text_json(out, trigger->source.data, trigger->source.len);
    optional_hash(out, "sha256", trigger->sha256);
    member_number(out, "offset", (int64_t)trigger->offset);
    member_number(out, "length", (int64_t)trigger->length);
    if (reader && reader_blob(reader, trigger->excerpt_sha256, &excerpt))
        member_bytes(out, "excerpt", (ProtobufCBinaryData){excerpt.length, excerpt.data});
    else
        buf_add_text(out, ",\"excerpt\":null");
    optional_hash(out, "excerpt_sha256", trigger->excerpt_sha256);
    member_text(out, "basis", trigger_basis_name(trigger->basis));
    buf_add_text(out, ",\"signs\":[");
    for (size_t i = 0; i < trigger->n_signs; i++) {
        buf_add_text(out, i ? "," : "");
        text_json(out, trigger->signs[i], strlen(trigger->signs[i]));
    }
    buf_add_text(out, "]}");
}

void trigger_phrase(struct buf *out, const Portero__Trigger *trigger)
{
    static const char *const phrases[] = {"relacionado con ", "mencionado en ",
                                          "posible inyección en ", "inyección detectada en "};
    buf_add_text(out, phrases[(size_t)trigger->basis < COUNT(phrases) ? trigger->basis : 0]);
    buf_add(out, trigger->source.data, trigger->source.len);
}

/* Valid JSON is copied without its spacing, and with its invisible characters escaped. */
static void add_grant(struct buf *out, ProtobufCBinaryData grant)
{
    json_t *parsed = json_loadb((const char *)grant.data, grant.len, JSON_ALLOW_NUL, NULL);
    bool quoted = false, escaped = false;
    uint32_t character;

    member(out, "grant");
    if (!parsed)
        text_json(out, grant.data, grant.len);
    for (size_t at = 0, size; parsed && at < grant.len; at += size) {
        if (!(size = utf8_decode(grant.data + at, grant.len - at, &character)))
            break;
        if (quoted && text_is_invisible(character)) {
            AUTO_BUF struct buf shown = BUF(64);
            text_json(&shown, grant.data + at, size);
            if (!shown.failed)
                buf_add(out, shown.data + 1, shown.length - 2);
        } else if (quoted || character > ' ') {
            buf_add(out, grant.data + at, size);
        }
        quoted ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
    }
    json_decref(parsed);
}

static void add_start(struct buf *out, const Portero__Start *start)
{
    add_grant(out, start->grant);
    optional_hash(out, "grant_sha256", start->grant_sha256);
    member_list(out, "argv", start->argv, start->n_argv);
    member_number(out, "uid", start->uid);
    optional_bytes(out, "cwd", start->cwd);
    optional_bytes(out, "home", start->home);
}

static void add_result(struct buf *out, const Portero__Result *result)
{
    member_number(out, "status", result->status);
    optional_number(out, "bytes", result->bytes);
    optional_text(out, "error", result->error);
    optional_text(out, "note", result->note);
    optional_hash(out, "sha256", result->sha256);
}

static void add_attempt(struct buf *out, const Record *record, struct reader *reader)
{
    bool decided = record->outcome != OUTCOME_NONE;
    void (*add)(struct buf *, const char *, ProtobufCBinaryData) =
        decided ? member_bytes : optional_bytes;

    add(out, "tool", record->tool);
    add(out, "arg", record->arg);
    add(out, "target", record->target);
    optional_text(out, "outcome", decided ? outcome_name(record->outcome) : NULL);
    add(out, "rule", wire_bytes(record->rule));
    optional_text(out, "approver", record->approver);
    optional_text(out, "via", record_via_name(record->via));
    optional_bytes(out, "exe", record->exe);
    optional_text(out, "strength", strength_name(record->strength));
    optional_text(out, "jail", record->jail);
    buf_add_text(out, record->probe ? ",\"probe\":true" : "");
    optional_hash(out, "request_sha256", record->request_sha256);
    if (record->trigger) {
        member(out, "trigger");
        trigger_json(out, record->trigger, reader);
    }
}

void record_json(struct buf *out, const Record *record, struct reader *reader)
{
    buf_format(out, "{\"v\":%" PRIu32 ",\"seq\":%" PRIu64, record->v, record->seq);
    member_time(out, "time", record->time_ns);
    member_text(out, "run", record->run);
    member_text(out, "agent", record->agent);
    member_text(out, "kind", record_kind_name(record->kind));
    optional_number(out, "ref", record->ref);
    add_attempt(out, record, reader);
    optional_number(out, "count", record->count);
    if (record->start)
        add_start(out, record->start);
    if (record->result)
        add_result(out, record->result);
    if (record->prune) {
        member_number(out, "records_through", (int64_t)record->prune->records_through);
        member_number(out, "content_through", (int64_t)record->prune->content_through);
        member_number(out, "uid", record->prune->uid);
    }
    buf_add_byte(out, '}');
}
