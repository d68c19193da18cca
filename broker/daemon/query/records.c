/* The store, as far as the client may read it. What they may not is answered as if it were not
 * there. */
#include <inttypes.h>
#include <search.h>

#include "broker/daemon/query/server.h"

enum {
    PAGE_RECORDS = 256,
    PAGE_BYTES = 4 * 1024 * 1024,
    BUNDLE_PIECE = 256 * 1024,
};

#define OPTIONAL(message, field) ((message)->n_##field ? (message)->field[0] : NULL)

static int compare_hashes(const void *left, const void *right)
{
    return memcmp(left, right, SHA256_SIZE);
}

bool server_shows_run(struct server *server, const char *run)
{
    return server->terms->auditor ||
           owners_find(&server->owners, server->reader, run).uid == server->terms->uid;
}

static void allow_blob(void *context, const uint8_t *sha256)
{
    struct server *server = context;

    if (!tfind(sha256, &server->blobs, compare_hashes) &&
        !tsearch(memcpy(xcalloc(SHA256_SIZE, 1), sha256, SHA256_SIZE), &server->blobs,
                 compare_hashes))
        die("out of memory");
}

/* Content goes with the record that names it; to know its hash is not enough. */
static bool shows_record(struct server *server, const Record *record)
{
    if (!server->terms->auditor &&
        owners_of(&server->owners, server->reader, record).uid != server->terms->uid)
        return false;
    if (!server->terms->auditor)
        record_each_blob(record, allow_blob, server);
    return true;
}

static int send_item(const void *bytes, size_t length, bool more)
{
    Portero__QueryReply reply = PORTERO__QUERY_REPLY__INIT;

    reply.items = &(ProtobufCBinaryData){length, (uint8_t *)bytes};
    reply.n_items = 1;
    reply.more = more;
    return server_reply(&reply);
}

static int send_findings(struct verification *found)
{
    Portero__QueryReply reply = PORTERO__QUERY_REPLY__INIT;

    reply.size = found->status.size;
    reply.erased = found->status.erased;
    reply.bytes = found->status.bytes;
    reply.key = found->status.key;
    reply.checkpoint = found->status.checkpoint;
    reply.blobs = found->blobs;
    reply.anchored = found->anchored;
    reply.stripped = found->stripped;
    reply.spare_key = found->spare_key;
    return server_reply(&reply);
}

int serve_status(struct server *server, const Portero__QueryRequest *request UNUSED,
                 struct fault *fault)
{
    struct verification found = {0};
    return reader_status(server->reader, &found.status, fault) < 0 ? -1 : send_findings(&found);
}

/* It only confirms a root, which tells nothing of others' records. */
int serve_has_tree(struct server *server, const Portero__QueryRequest *request, struct fault *fault)
{
    Portero__QueryReply reply = PORTERO__QUERY_REPLY__INIT;

    if (request->sha256.len != SHA256_SIZE)
        return fail(fault, "that is not a tree");
    int found = reader_has_tree(
        server->reader, (struct checkpoint){request->seq, hash_at(request->sha256.data)}, fault);
    reply.has_tree = found > 0;
    return found < 0 ? -1 : server_reply(&reply);
}

int serve_verify(struct server *server, const Portero__QueryRequest *request, struct fault *fault)
{
    struct verification found = {.key = OPTIONAL(request, key),
                                 .checkpoint = OPTIONAL(request, checkpoint)};

    if (!server->terms->auditor)
        return fail(fault, "only auditors check the whole store. To check a run of your own: "
                           "portero export --system RUN | portero verify -");
    if (store_verify(server->reader, &found, fault) < 0 ||
        store_check_own_key(server->reader, &found, fault) < 0)
        return -1;
    return send_findings(&found);
}

struct page {
    struct server *server;
    ProtobufCBinaryData records[PAGE_RECORDS];
    size_t count, most, bytes;
    bool full;
    struct fault *fault;
    int result;
};

/* A record goes as the bytes that were signed, which saves a feed a request for each. */
static bool add_to_page(void *context, const Record *record)
{
    struct page *page = context;
    AUTO_BUF struct buf leaf = BUF(SIZE_MAX);

    if (!shows_record(page->server, record))
        return true;
    if (reader_leaf(page->server->reader, record->seq, &leaf, page->fault) < 0) {
        page->result = page->fault->code == ENOENT ? 0 : -1; /* it was pruned meanwhile */
        return page->result == 0;
    }
    page->records[page->count++] = (ProtobufCBinaryData){leaf.length, take_pointer(&leaf.data)};
    page->bytes += leaf.length;
    page->full = page->count == page->most || page->bytes >= PAGE_BYTES;
    return !page->full;
}

static bool is_well_formed(const Portero__RecordQuery *asked)
{
    return (!asked->source_sha256.len || asked->source_sha256.len == SHA256_SIZE) &&
           asked->n_targets <= MAX_TARGETS &&
           (!asked->sha256_digits ||
            (asked->sha256.len == SHA256_SIZE && asked->sha256_digits >= LEAST_HASH_DIGITS &&
             asked->sha256_digits <= 2 * SHA256_SIZE));
}

int serve_query(struct server *server, const Portero__QueryRequest *request, struct fault *fault)
{
    const Portero__RecordQuery *asked = request->query;
    Portero__QueryReply reply = PORTERO__QUERY_REPLY__INIT;

    if (!asked || !is_well_formed(asked))
        return fail(fault, "that is not a query");
    struct page page = {.server = server,
                        .fault = fault,
                        .most = asked->limit && asked->limit < PAGE_RECORDS ? asked->limit
                                                                            : PAGE_RECORDS};
    struct query query = {
        .run = OPTIONAL(asked, run),
        .agent = OPTIONAL(asked, agent),
        .tool = OPTIONAL(asked, tool),
        .arg = OPTIONAL(asked, arg),
        .source = OPTIONAL(asked, source),
        .source_sha256 = asked->source_sha256.len ? asked->source_sha256.data : NULL,
        .targets = {asked->targets, asked->n_targets},
        .sha256.digits = asked->sha256_digits,
        .by_uid = asked->n_uid,
        .uid = asked->n_uid ? asked->uid[0] : 0,
        .kind = asked->kind,
        .via = asked->via,
        .outcome = asked->outcome,
        .refused = asked->refused,
        .ref = asked->ref,
        .since_ns = asked->since_ns,
        .until_ns = asked->until_ns,
        .after = asked->after,
        .before = asked->before,
        .newest_first = asked->newest_first,
    };
    if (query.sha256.digits)
        memcpy(query.sha256.bytes, asked->sha256.data, SHA256_SIZE);
    int result =
        reader_query(server->reader, &query, add_to_page, &page, fault) < 0 ? -1 : page.result;

    reply.items = page.records;
    reply.n_items = page.count;
    reply.more = page.full;
    if (result == 0)
        server_reply(&reply);
    for (size_t i = 0; i < page.count; i++)
        free(page.records[i].data);
    return result;
}

int serve_leaf(struct server *server, const Portero__QueryRequest *request, struct fault *fault)
{
    AUTO_BUF struct buf leaf = BUF(SIZE_MAX);

    if (reader_leaf(server->reader, request->seq, &leaf, fault) < 0)
        return -1;
    AUTO_MESSAGE Record *record = portero__record__unpack(NULL, leaf.length, leaf.data);
    if (record && shows_record(server, record))
        return send_item(leaf.data, leaf.length, false);
    fault_set(fault, 0, "record %" PRIu64 " is not of a run of yours; only auditors read those",
              request->seq);
    fault->code = ENOENT;
    return -1;
}

int serve_blob(struct server *server, const Portero__QueryRequest *request, struct fault *fault)
{
    AUTO_BUF struct buf blob = BUF(SIZE_MAX);

    if (request->sha256.len != SHA256_SIZE ||
        !(server->terms->auditor || tfind(request->sha256.data, &server->blobs, compare_hashes)) ||
        !reader_blob(server->reader, request->sha256, &blob))
        return fail(fault, "there is no such content");
    return send_item(blob.data, blob.length, false);
}

static ssize_t send_piece(void *context UNUSED, const char *bytes, size_t length)
{
    if (length)
        send_item(bytes, length, true);
    return (ssize_t)length;
}

int serve_bundle(struct server *server, const Portero__QueryRequest *request, struct fault *fault)
{
    static char piece[BUNDLE_PIECE];
    struct list runs = request->n_runs ? (struct list){request->runs, request->n_runs}
                                       : (struct list){(char **)&request->run, 1};
    bool is_shown = true;

    for (size_t i = 0; i < runs.count && is_shown; i++)
        is_shown = *runs.items[i] && server_shows_run(server, runs.items[i]);
    if (!is_shown || request->content > BUNDLE_DIALOGUE)
        return fail(fault, "there is no such run; `portero runs --system` lists them");
    FILE *out = fopencookie(NULL, "w", (cookie_io_functions_t){.write = send_piece});
    if (!out || setvbuf(out, piece, _IOFBF, sizeof(piece)) != 0)
        die("out of memory");
    int result = bundle_write(server->reader, &runs, OPTIONAL(request, checkpoint),
                              request->content, out, fault);
    if (fclose(out) != 0 && result == 0)
        return fail_errno(fault, "cannot send the bundle");
    return result < 0 ? -1 : server_reply(&(Portero__QueryReply)PORTERO__QUERY_REPLY__INIT);
}
