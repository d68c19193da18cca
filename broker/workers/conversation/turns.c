#include "broker/workers/conversation/turns.h"

#include <openssl/sha.h>
#include <sys/param.h>
#define ZLIB_CONST
#include <zlib.h>

#include "broker/shared/worker.h"
#include "broker/workers/conversation/calls.h"
#include "broker/workers/conversation/decoder.h"
#include "broker/workers/conversation/reply.h"
#include "broker/workers/conversation/request.h"
#include "proto/blob.h"

#define STEP(name) PORTERO__OVERHEARD__STEP__##name

enum {
    MAX_PARTS = 4096, /* new ones, of a request and of its reply each */
    MAX_NAME = 200,
    /* Blobs wait in the broker for its next record, and must fit in one commit with it. */
    MAX_UNRECORDED = 64 * 1024 * 1024,
    /* The store gives a large blob whole pages, and wastes half of one on average. Compression
     * more than makes up for that. */
    COMPRESS_FROM = 256,
    AS_GZIP = 16 + MAX_WBITS,
    ZLIB_MEMORY_LEVEL = 8,
};

struct turn {
    LIST_ENTRY(turn) link;
    struct turns *turns;
    uint64_t seq;
    int64_t time_ns;
    Portero__Turn record;
    struct decoder *request_decoder, *reply_decoder; /* NULL unless that body is being read */
    struct buf body;
    struct request request;
    struct reply reply;
};

/* A part as its record names it. */
struct listed {
    Portero__Turn__Part part;
    uint8_t sha256[SHA256_SIZE], gzip_sha256[SHA256_SIZE];
};

static void note_problem(struct turn *turn, const char *problem)
{
    if (problem && *problem && !turn->record.problem)
        turn->record.problem = xstrndup(problem, MAX_NAME);
}

static char *masked_name(const struct turn *turn, const char *text, size_t length)
{
    AUTO_FREE char *whole = xstrndup(text, length);

    leak_mask(turn->turns->rules, whole, strlen(whole), true);
    length = strnlen(whole, MAX_NAME);
    while (length && (whole[length] & 0xc0) == 0x80) /* not within a character */
        length--;
    return xstrndup(whole, length);
}

/* False unless that makes it smaller. */
static bool gzip(const struct buf *text, struct buf *out)
{
    z_stream zlib = {.next_in = text->data, .avail_in = (uInt)text->length};

    if (text->length < COMPRESS_FROM || !(zlib.next_out = buf_reserve(out, text->length)) ||
        deflateInit2(&zlib, Z_DEFAULT_COMPRESSION, Z_DEFLATED, AS_GZIP, ZLIB_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return false;
    zlib.avail_out = (uInt)(text->length - 2 * SHA256_SIZE);
    bool fits = deflate(&zlib, Z_FINISH) == Z_STREAM_END;
    buf_commit(out, zlib.total_out);
    deflateEnd(&zlib);
    return fits;
}

/* Returns the blob that keeps the text, which may lie in `packed`; or an empty one. */
static ProtobufCBinaryData keep(struct turn *turn, struct listed *listed, const struct buf *text,
                                struct buf *packed)
{
    if (!turn->turns->keep || turn->record.is_private)
        return (ProtobufCBinaryData){0};
    const struct buf *blob = gzip(text, packed) ? packed : text;
    if (blob->length > MAX_KEPT_PART) {
        note_problem(turn, "a part is too large to keep");
        return (ProtobufCBinaryData){0};
    }
    if (turn->turns->unrecorded + blob->length > MAX_UNRECORDED) {
        note_problem(turn, "too much to keep");
        return (ProtobufCBinaryData){0};
    }
    turn->turns->unrecorded += blob->length;
    listed->part.is_kept = true;
    if (blob == packed)
        listed->part.gzip_sha256 = (ProtobufCBinaryData){
            SHA256_SIZE, SHA256(packed->data, packed->length, listed->gzip_sha256)};
    return (ProtobufCBinaryData){blob->length, blob->data};
}

static Portero__Turn__Part *announce(struct turn *turn, struct part part, bool is_reply)
{
    struct listed *listed = xcalloc(1, sizeof(*listed));
    Portero__FromConversation message = PORTERO__FROM_CONVERSATION__INIT;
    Portero__NewPart news = PORTERO__NEW_PART__INIT;
    AUTO_BUF struct buf text = BUF(SIZE_MAX);
    AUTO_BUF struct buf packed = BUF(SIZE_MAX);

    if (!buf_add(&text, part.text.start, part.text.length))
        die("out of memory");
    leak_mask(turn->turns->rules, text.data, text.length, true);
    calls_pair(&part, turn->seq);
    portero__turn__part__init(&listed->part);
    news.role = listed->part.role = part.role;
    news.tool_call = listed->part.tool_call = masked_name(turn, part.id, SIZE_MAX);
    news.tool_name = listed->part.tool_name = masked_name(turn, part.name, SIZE_MAX);
    news.sha256 = listed->part.sha256 = (ProtobufCBinaryData){
        SHA256_SIZE, SHA256((const uint8_t *)buf_text(&text), text.length, listed->sha256)};
    listed->part.length = text.length;
    news.text = (ProtobufCBinaryData){MIN(text.length, SOURCE_MAX_SIZE), text.data};
    news.time_ns = turn->time_ns;
    news.is_reply = is_reply;
    news.is_private = turn->record.is_private;
    message.turn = news.turn = turn->seq;
    message.part = &news;
    message.blob = keep(turn, listed, &text, &packed);
    turn->turns->tell(&message);
    return &listed->part;
}

/* What stays the same when a client repeats a part. Clients trim texts, fill in a call's defaults,
 * and give Gemini's calls ids of their own. */
static struct seen_key key_of(const struct turn *turn, const struct part *part)
{
    bool is_call = part->role == ROLE(TOOL_CALL);
    bool by_id = is_call && *part->id && !equal(turn->record.api, "gemini");
    struct seen_key key = seen_kind(is_call && !by_id ? "" : part->id);

    key = seen_extend(key, (struct span){(const char *)&part->role, sizeof(part->role)});
    key = seen_extend(key, (struct span){part->name, is_call ? strlen(part->name) : 0});
    return by_id ? key : seen_extend(key, span_trim(part->text));
}

static bool has_room(struct turn *turn, size_t count)
{
    if (count == MAX_PARTS)
        note_problem(turn, "it has more than 4,096 new parts");
    return count < MAX_PARTS;
}

/* A person may well say "yes" twice, and a tool give one answer twice. */
static void take_from_request(void *context, const struct part *part)
{
    struct turn *turn = context;
    struct seen_key key = key_of(turn, part);
    bool may_recur = turn->request.at_last && !*part->id &&
                     (part->role == ROLE(USER) || part->role == ROLE(TOOL_RESULT));

    if ((turn->request.is_full = !has_room(turn, turn->record.n_request)))
        return;
    bool is_new = seen_add(key);
    if (may_recur)
        is_new |=
            seen_add(seen_extend(turn->request.position, (struct span){(char *)&key, sizeof(key)}));
    if (is_new)
        *APPEND(turn->record.request, turn->record.n_request) = announce(turn, *part, false);
}

static void take_piece(void *turn, const struct part *part)
{
    seen_add(key_of(turn, part));
}

static void take_from_reply(void *context, const struct part *part)
{
    struct turn *turn = context;

    if (!has_room(turn, turn->record.n_reply))
        return;
    take_piece(turn, part);
    *APPEND(turn->record.reply, turn->record.n_reply) = announce(turn, *part, true);
}

static struct decoder *begin_body(struct turn *turn, const char *encoding)
{
    struct decoder *decoder = decoder_new(encoding);

    if (!decoder)
        note_problem(turn, "a body is compressed in an unknown way");
    return decoder;
}

static void feed(struct turn *turn, struct decoder **decoder, ProtobufCBinaryData piece,
                 struct buf *out)
{
    if (!*decoder || decoder_feed(*decoder, piece.data, piece.len, out))
        return;
    note_problem(turn,
                 out->failed ? "a body is larger than 64 MiB" : "a body's compression is corrupt");
    decoder_free(take_pointer(decoder));
}

static void begin(struct turns *turns, const Portero__Overheard *heard)
{
    struct turn *turn = xcalloc(1, sizeof(*turn));
    const char *model = strstr(heard->path, "/models/");

    *turn = (struct turn){
        .turns = turns,
        .seq = heard->turn,
        .record = PORTERO__TURN__INIT,
        .body = BUF(MAX_BODY),
        .request.sink = {take_from_request, turn},
        .reply = {.sink = {take_from_reply, turn},
                  .pieces = {take_piece, turn},
                  .input = BUF(MAX_BODY)},
    };
    model = model && strchr(model, ':') ? model + strlen("/models/") : "";
    turn->record.api = xstrndup(heard->api, MAX_NAME);
    turn->record.model = masked_name(turn, model, strcspn(model, ":"));
    turn->record.problem = NULL;
    turn->request_decoder = begin_body(turn, heard->encoding);
    LIST_INSERT_HEAD(&turns->open, turn, link);
}

static void end_request(struct turn *turn)
{
    struct span body = {buf_text(&turn->body), turn->body.length};

    if (turn->request_decoder && !request_read(&turn->request, body)) {
        note_problem(turn, "the request is no JSON object");
        part_of_text(body, ROLE(OTHER), &turn->request.sink);
    }
    AUTO_FREE char *model = take_pointer(&turn->request.model);
    if (model) {
        free(turn->record.model);
        turn->record.model = masked_name(turn, model, SIZE_MAX);
    }
    decoder_free(take_pointer(&turn->request_decoder));
    buf_free(&turn->body);
}

static void free_parts(Portero__Turn__Part **parts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(parts[i]->tool_call);
        free(parts[i]->tool_name);
        free(parts[i]);
    }
    free(parts);
}

static void end(struct turn *turn, const char *problem)
{
    Portero__FromConversation message = PORTERO__FROM_CONVERSATION__INIT;
    Portero__Turn *record = &turn->record;

    note_problem(turn, problem);
    end_request(turn);
    reply_end(&turn->reply);
    note_problem(turn, turn->reply.problem);
    message.turn = turn->seq;
    message.ended = record;
    turn->turns->tell(&message);
    turn->turns->unrecorded = 0;

    LIST_REMOVE(turn, link);
    decoder_free(turn->reply_decoder);
    free_parts(record->request, record->n_request);
    free_parts(record->reply, record->n_reply);
    free(record->api);
    free(record->model);
    free(record->problem);
    free(turn);
}

static void advance(struct turn *turn, const Portero__Overheard *heard)
{
    turn->time_ns = heard->time_ns;
    turn->record.is_private |= heard->is_private;
    switch (heard->step) {
    case STEP(REQUEST):
        feed(turn, &turn->request_decoder, heard->body, &turn->body);
        break;
    case STEP(REQUEST_END):
        end_request(turn);
        break;
    case STEP(REPLY_BEGIN):
        decoder_free(turn->reply_decoder);
        turn->reply_decoder = begin_body(turn, heard->encoding);
        if (heard->status / 100 != 2) {
            AUTO_FREE char *problem = xformat("the API answered with status %u", heard->status);
            note_problem(turn, problem);
        }
        break;
    case STEP(REPLY):
        feed(turn, &turn->reply_decoder, heard->body, &turn->reply.input);
        reply_advance(&turn->reply);
        break;
    default:
        end(turn, heard->problem);
    }
}

void turns_take(struct turns *turns, const Portero__Overheard *heard)
{
    Portero__FromConversation synced = PORTERO__FROM_CONVERSATION__INIT;
    struct turn *turn;

    leak_rules_refresh(turns->rules);
    LIST_FOREACH (turn, &turns->open, link)
        if (turn->seq == heard->turn)
            break;
    synced.synced = true;
    if (heard->step == STEP(SYNC))
        turns->tell(&synced);
    else if (turn)
        advance(turn, heard);
    else if (heard->step == STEP(BEGIN))
        begin(turns, heard);
}

void turns_end(struct turns *turns)
{
    for (struct turn *turn = LIST_FIRST(&turns->open), *next; turn; turn = next) {
        next = LIST_NEXT(turn, link);
        end(turn, "the proxy ended");
    }
}
