/* A record as JSON. Everything in a record may have been chosen by an agent, so all of it is
 * quoted. Bundles hold this text, and are checked against it: a field that exists never changes its
 * form. */
#include "broker/query/render.h"

#include <jansson.h>

#include "proto/json_values.h"
#include "proto/text.h"

#define NAME_IN(names, number) ((size_t)(number) < COUNT(names) ? (names)[number] : "unknown")

const char *record_kind_name(Portero__Record__Kind kind)
{
    static const char *const names[] = {
        "unknown", "attempt", "start", "end",    "result",  "repeat", "gap",
        "revoke",  "prune",   "allow", "exec",   "changes", "apply",  "undo",
        "discard", "turn",    "cause", "secret", "token",   "key",    "restore"};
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

const char *origin_name(Portero__Trigger__Origin origin)
{
    static const char *const names[] = {"", "user", "content", "model"};
    return NAME_IN(names, origin);
}

const char *part_role_name(Portero__Turn__Role role)
{
    static const char *const names[] = {"unknown",   "system",      "user",     "model", "thinking",
                                        "tool_call", "tool_result", "settings", "other"};
    return NAME_IN(names, role);
}

static const char *strength_name(Portero__Record__Strength strength)
{
    static const char *const names[] = {"", "enforced", "watched"};
    return NAME_IN(names, strength);
}

static void add_bytes(struct buf *out, const char *name, ProtobufCBinaryData bytes)
{
    json_add_bytes(out, name, bytes.data, bytes.len);
}

void argv_json(struct buf *out, const Portero__Start *start)
{
    json_begin_array(out, "argv");
    for (size_t i = 0; i < start->n_argv; i++)
        add_bytes(out, NULL, start->argv[i]);
    json_end_array(out);
}

static void optional_bytes(struct buf *out, const char *name, ProtobufCBinaryData bytes)
{
    if (bytes.len)
        add_bytes(out, name, bytes);
}

static void optional_text(struct buf *out, const char *name, const char *text)
{
    optional_bytes(out, name, wire_bytes(text));
}

static void optional_number(struct buf *out, const char *name, uint64_t number)
{
    if (number)
        json_add_int(out, name, (int64_t)number);
}

static void optional_hash(struct buf *out, const char *name, ProtobufCBinaryData hash)
{
    if (hash.len)
        json_add_hex(out, name, hash.data, hash.len);
}

void trigger_json(struct buf *out, const char *name, const Portero__Trigger *trigger,
                  struct reader *reader)
{
    AUTO_BUF struct buf excerpt = BUF(16 * MIB);

    json_begin_object(out, name);
    add_bytes(out, "source", trigger->source);
    optional_hash(out, "sha256", trigger->sha256);
    json_add_int(out, "offset", (int64_t)trigger->offset);
    json_add_int(out, "length", (int64_t)trigger->length);
    if (reader && reader_blob(reader, trigger->excerpt_sha256, &excerpt))
        json_add_bytes(out, "excerpt", excerpt.data, excerpt.length);
    else
        json_add_null(out, "excerpt");
    optional_hash(out, "excerpt_sha256", trigger->excerpt_sha256);
    json_add_text(out, "basis", trigger_basis_name(trigger->basis));
    json_add_texts(out, "signs", trigger->signs, trigger->n_signs);
    optional_text(out, "origin", origin_name(trigger->origin));
    optional_number(out, "part_offset", trigger->part_offset);
    if (trigger->hash_only)
        json_add_bool(out, "hash_only", true);
    optional_text(out, "tool_call", trigger->tool_call);
    json_end_object(out);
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

    if (!parsed) {
        add_bytes(out, "grant", grant);
        return;
    }
    json_add_raw(out, "grant", "", 0);
    for (size_t at = 0, size; at < grant.len; at += size) {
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
    argv_json(out, start);
    json_add_int(out, "uid", start->uid);
    optional_bytes(out, "cwd", start->cwd);
    optional_bytes(out, "home", start->home);
    optional_hash(out, "site_sha256", start->site_sha256);
}

void result_members(struct buf *out, const Portero__Result *result)
{
    json_add_int(out, "status", result->status);
    optional_number(out, "bytes", result->bytes);
    optional_text(out, "error", result->error);
    optional_text(out, "note", result->note);
    optional_hash(out, "sha256", result->sha256);
    optional_number(out, "sent_bytes", result->sent_bytes);
    optional_hash(out, "sent_sha256", result->sent_sha256);
    optional_hash(out, "kept_sha256", result->kept_sha256);
}

void part_members(struct buf *out, const Portero__Turn__Part *part)
{
    json_add_text(out, "role", part_role_name(part->role));
    optional_text(out, "tool_call", part->tool_call);
    optional_text(out, "tool_name", part->tool_name);
    json_add_uint(out, "length", part->length);
    optional_hash(out, "sha256", part->sha256);
    optional_hash(out, "gzip_sha256", part->gzip_sha256);
    json_add_bool(out, "kept", part->is_kept);
}

static void add_parts(struct buf *out, const char *name, Portero__Turn__Part *const *parts,
                      size_t count)
{
    json_begin_array(out, name);
    for (size_t i = 0; i < count; i++) {
        json_begin_object(out, NULL);
        part_members(out, parts[i]);
        json_end_object(out);
    }
    json_end_array(out);
}

static void add_turn(struct buf *out, const Portero__Turn *turn)
{
    json_add_text(out, "api", turn->api);
    optional_text(out, "model", turn->model);
    add_parts(out, "request", turn->request, turn->n_request);
    add_parts(out, "reply", turn->reply, turn->n_reply);
    optional_text(out, "problem", turn->problem);
    if (turn->is_private)
        json_add_bool(out, "private", true);
}

static void add_truncated(struct buf *out, const Record *record)
{
    json_begin_array(out, "truncated");
    for (size_t i = 0; i < record->n_truncated; i++) {
        json_begin_object(out, NULL);
        json_add_text(out, "field", record->truncated[i]->field);
        json_add_uint(out, "length", record->truncated[i]->length);
        optional_hash(out, "sha256", record->truncated[i]->sha256);
        json_end_object(out);
    }
    json_end_array(out);
}

static void add_file(struct buf *out, const char *name, const Portero__ChangeList__File *file)
{
    if (!file)
        return;
    json_begin_object(out, name);
    json_add_text(out, "type", file->type);
    json_add_uint(out, "mode", file->mode);
    optional_number(out, "size", file->size);
    optional_hash(out, "sha256", file->sha256);
    json_end_object(out);
}

static void add_changes(struct buf *out, const Portero__ChangeList *list)
{
    json_add_uint(out, "uid", list->uid);
    json_add_bool(out, "staged", list->staged);
    optional_number(out, "since", list->since);
    json_add_uint(out, "paths", list->count);
    optional_number(out, "first", list->first);
    json_begin_array(out, "changes");
    for (size_t i = 0; i < list->n_paths; i++) {
        const Portero__ChangeList__Path *path = list->paths[i];
        json_begin_object(out, NULL);
        add_bytes(out, "path", path->path);
        json_add_text(out, "change",
                      !path->before ? "added"
                      : path->after ? "modified"
                                    : "deleted");
        json_add_bool(out, "guarded", path->guarded);
        add_file(out, "before", path->before);
        add_file(out, "after", path->after);
        json_end_object(out);
    }
    json_end_array(out);
}

static void add_attempt(struct buf *out, const Record *record, struct reader *reader)
{
    bool decided = record->outcome != OUTCOME_NONE;
    void (*add)(struct buf *, const char *, ProtobufCBinaryData) =
        decided ? add_bytes : optional_bytes;

    add(out, "tool", record->tool);
    add(out, "arg", record->arg);
    add(out, "target", record->target);
    if (record->n_truncated)
        add_truncated(out, record);
    optional_text(out, "outcome", decided ? outcome_name(record->outcome) : NULL);
    add(out, "rule", wire_bytes(record->rule));
    optional_text(out, "approver", record->approver);
    optional_text(out, "reason", record->reason);
    optional_text(out, "via", record_via_name(record->via));
    optional_bytes(out, "exe", record->exe);
    optional_text(out, "strength", strength_name(record->strength));
    optional_text(out, "jail", record->jail);
    optional_bytes(out, "delegated", record->delegated);
    if (record->probe)
        json_add_bool(out, "probe", true);
    optional_hash(out, "request_sha256", record->request_sha256);
    optional_text(out, "op", record->op);
    optional_bytes(out, "from", record->from);
    optional_hash(out, "sha256", record->sha256);
    optional_number(out, "turn", record->turn);
    optional_text(out, "tool_call", record->tool_call);
    optional_text(out, "tied_by", record->tied_by);
    optional_text(out, "unexamined", record->unexamined);
    optional_hash(out, "snapshot_sha256", record->snapshot_sha256);
    if (record->trigger)
        trigger_json(out, "trigger", record->trigger, reader);
}

void record_json(struct buf *out, const char *name, const Record *record, struct reader *reader)
{
    json_begin_object(out, name);
    json_add_uint(out, "v", record->v);
    json_add_uint(out, "seq", record->seq);
    json_add_time(out, "time", record->time_ns);
    json_add_text(out, "run", record->run);
    json_add_text(out, "agent", record->agent);
    optional_text(out, "parent", record->parent);
    optional_number(out, "started_by", record->started_by);
    json_add_text(out, "kind", record_kind_name(record->kind));
    optional_number(out, "ref", record->ref);
    add_attempt(out, record, reader);
    optional_number(out, "count", record->count);
    optional_text(out, "requester", record->requester);
    optional_text(out, "profile", record->profile);
    if (*record->requester && !record->start)
        json_add_uint(out, "uid", record->uid);
    if (record->start)
        add_start(out, record->start);
    if (record->result)
        result_members(out, record->result);
    if (record->changes)
        add_changes(out, record->changes);
    if (record->exchange)
        add_turn(out, record->exchange);
    if (record->prune) {
        json_add_int(out, "records_through", (int64_t)record->prune->records_through);
        json_add_int(out, "content_through", (int64_t)record->prune->content_through);
        json_add_int(out, "uid", record->prune->uid);
    }
    json_end_object(out);
}
