#include "broker/query/conversation.h"

#define ZLIB_CONST
#include <zlib.h>

#include "broker/query/render.h"
#include "proto/json_values.h"

#define MAX_TEXT (128 * MIB)

/* A turn and its record or, with a `call`, an attempt that came of it. */
struct link {
    uint64_t turn, seq;
    char *call;
};

struct links {
    struct link *items;
    size_t count;
};

static void links_free(struct links *links)
{
    for (size_t i = 0; i < links->count; i++)
        free(links->items[i].call);
    free(links->items);
}
#define AUTO_LINKS __attribute__((cleanup(links_free)))

/* An attempt's tool call is stored with it, or worked out later. */
static bool add_link(void *context, const Record *record)
{
    struct links *links = context;
    uint64_t attempt = record->kind == KIND(CAUSE) ? record->ref : record->seq;

    if (record->kind == KIND(TURN))
        *APPEND(links->items, links->count) = (struct link){record->ref, record->seq, NULL};
    else if (record->turn && *record->tool_call)
        *APPEND(links->items, links->count) =
            (struct link){record->turn, attempt, xstrdup(record->tool_call)};
    return true;
}

/* By turn, with its own record first. */
static int compare_links(const void *left, const void *right)
{
    const struct link *a = left, *b = right;

    if (a->turn != b->turn)
        return a->turn < b->turn ? -1 : 1;
    if (!a->call != !b->call)
        return a->call ? 1 : -1;
    return (a->seq > b->seq) - (a->seq < b->seq);
}

/* Moves the links of one call to `seqs`, so that no attempt is listed twice. */
static size_t take_attempts(struct links *links, const char *call, uint64_t *seqs)
{
    size_t count = 0;

    for (struct link *link = links->items; link < links->items + links->count; link++) {
        if (!link->call || !equal(link->call, call))
            continue;
        if (!count || seqs[count - 1] != link->seq)
            seqs[count++] = link->seq;
        free(take_pointer(&link->call));
    }
    return count;
}

static bool visit_turn(const Record *record, struct links own, turn_visit *visit, void *context)
{
    const Portero__Turn *stored = record->exchange;

    if (!stored)
        return true;
    size_t count = stored->n_request + stored->n_reply, used = 0;
    AUTO_FREE struct turn_part *parts = xcalloc(count + 1, sizeof(*parts));
    AUTO_FREE uint64_t *seqs = xcalloc(own.count + 1, sizeof(*seqs));

    for (size_t i = 0; i < count; i++) {
        struct turn_part *part = &parts[i];
        part->is_reply = i >= stored->n_request;
        part->part = part->is_reply ? stored->reply[i - stored->n_request] : stored->request[i];
        part->attempts = seqs + used;
        if (part->is_reply && part->part->role == PORTERO__TURN__ROLE__TOOL_CALL)
            used += part->attempt_count = take_attempts(&own, part->part->tool_call, seqs + used);
    }
    return visit(context,
                 &(struct turn){record->ref, record->time_ns, record->run, stored->api,
                                stored->model, stored->problem, stored->is_private, parts, count});
}

static int visit_turns(struct reader *reader, const struct query *query, turn_visit *visit,
                       void *context, struct fault *fault)
{
    AUTO_LINKS struct links links = {0};

    if (reader_query(reader, query, add_link, &links, fault) < 0)
        return -1;
    if (links.count)
        qsort(links.items, links.count, sizeof(*links.items), compare_links);
    for (size_t first = 0, end; first < links.count; first = end) {
        struct link *head = &links.items[first];
        for (end = first; end < links.count && links.items[end].turn == head->turn;)
            end++;
        if (head->call)
            continue; /* its reply has not ended */
        AUTO_MESSAGE Record *record = reader_get(reader, head->seq, fault);
        if (!record)
            return -1;
        if (!visit_turn(record, (struct links){head, end - first}, visit, context))
            break;
    }
    return 0;
}

int conversation_read(struct reader *reader, const char *run, turn_visit *visit, void *context,
                      struct fault *fault)
{
    return visit_turns(reader, &(struct query){.run = run}, visit, context, fault);
}

int turn_read(struct reader *reader, uint64_t seq, turn_visit *visit, void *context,
              struct fault *fault)
{
    struct query query = {.kind = KIND(TURN), .ref = seq, .after = seq, .limit = 1};
    return seq ? visit_turns(reader, &query, visit, context, fault) : 0;
}

bool part_text(struct reader *reader, const Portero__Turn__Part *part, struct buf *out)
{
    AUTO_BUF struct buf packed = BUF(MAX_TEXT);
    uint8_t *text;

    if (!part->is_kept || !part->length)
        return part->is_kept;
    if (!part->gzip_sha256.len)
        return reader_blob(reader, part->sha256, out);
    if (part->length > MAX_TEXT || part->sha256.len != SHA256_SIZE ||
        !reader_blob(reader, part->gzip_sha256, &packed) ||
        !(text = buf_reserve(out, part->length)))
        return false;
    z_stream zlib = {.next_in = packed.data,
                     .avail_in = (uInt)packed.length,
                     .next_out = text,
                     .avail_out = (uInt)part->length};
    bool whole = inflateInit2(&zlib, 16 + MAX_WBITS) == Z_OK &&
                 inflate(&zlib, Z_FINISH) == Z_STREAM_END && !zlib.avail_out &&
                 !memcmp(blob_of(text, part->length).sha256, part->sha256.data, SHA256_SIZE);
    inflateEnd(&zlib);
    buf_commit(out, whole ? part->length : 0);
    return whole;
}

static void add_attempts(struct buf *out, const struct turn_part *call, struct reader *reader)
{
    json_begin_array(out, "attempts");
    for (size_t i = 0; i < call->attempt_count; i++) {
        AUTO_MESSAGE Record *attempt = reader_get(reader, call->attempts[i], &(struct fault){0});
        if (attempt)
            record_json(out, NULL, attempt, reader);
    }
    json_end_array(out);
}

static void add_parts(struct buf *out, const struct turn *turn, bool of_reply,
                      struct reader *reader)
{
    json_begin_array(out, of_reply ? "reply" : "request");
    for (const struct turn_part *at = turn->parts; at < turn->parts + turn->part_count; at++) {
        AUTO_BUF struct buf text = BUF(MAX_TEXT);

        if (at->is_reply != of_reply)
            continue;
        json_begin_object(out, NULL);
        part_members(out, at->part);
        if (part_text(reader, at->part, &text))
            json_add_bytes(out, "text", text.data, text.length);
        else
            json_add_null(out, "text");
        if (of_reply && at->part->role == PORTERO__TURN__ROLE__TOOL_CALL)
            add_attempts(out, at, reader);
        json_end_object(out);
    }
    json_end_array(out);
}

void turn_json(struct buf *out, const char *name, const struct turn *turn, struct reader *reader)
{
    json_begin_object(out, name);
    json_add_uint(out, "seq", turn->seq);
    json_add_time(out, "time", turn->time_ns);
    json_add_text(out, "run", turn->run);
    json_add_text(out, "api", turn->api);
    json_add_text(out, "model", turn->model);
    if (*turn->problem)
        json_add_text(out, "problem", turn->problem);
    if (turn->is_private)
        json_add_bool(out, "private", true);
    add_parts(out, turn, false, reader);
    add_parts(out, turn, true, reader);
    json_end_object(out);
}
