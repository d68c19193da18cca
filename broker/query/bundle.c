/* Writing a bundle. It proves each record before it writes it, so a damaged store gives no bundle
 * that only its recipient finds wanting. */
#include <inttypes.h>

#include "broker/query/bundle_lines.h"
#include "broker/query/handover.h"
#include "broker/query/remote.h"
#include "broker/query/render.h"
#include "broker/query/search.h"
#include "proto/json_values.h"

#define ROLE(name) PORTERO__TURN__ROLE__##name

void names_add(void *context, const uint8_t *sha256)
{
    struct names *names = context;
    *APPEND(names->items, names->count) = hash_at(sha256);
}

static int compare_hash(const void *left, const void *right)
{
    return memcmp(left, right, SHA256_SIZE);
}

void names_sort(struct names *names)
{
    if (names->count)
        qsort(names->items, names->count, sizeof(*names->items), compare_hash);
}

bool names_have(const struct names *names, const uint8_t *sha256)
{
    return names->count &&
           bsearch(sha256, names->items, names->count, sizeof(*names->items), compare_hash);
}

static void add_base64(struct buf *out, const char *name, const void *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, BASE64);
    AUTO_FREE char *text = xcalloc(size, 1);

    json_add_text(out, name, sodium_bin2base64(text, size, length ? bytes : "", length, BASE64));
}

static void end_line(struct buf *out)
{
    json_end_object(out);
    buf_add_byte(out, '\n');
}

void head_line(struct buf *out, const struct list *runs, const char *key, const char *checkpoint,
               const struct list *handovers)
{
    json_begin_object(out, NULL);
    json_add_int(out, "portero_bundle",
                 handovers->count   ? BUNDLE_ROTATED
                 : runs->count == 1 ? BUNDLE_OF_ONE_RUN
                                    : BUNDLE_OF_RUNS);
    if (runs->count == 1)
        json_add_text(out, "run", runs->items[0]);
    else
        json_add_texts(out, "runs", runs->items, runs->count);
    json_add_text(out, "key", key);
    json_add_text(out, "checkpoint", checkpoint);
    if (handovers->count)
        json_add_texts(out, "handovers", handovers->items, handovers->count);
    end_line(out);
}

void record_line(struct buf *out, const struct proven *proven, const Record *record)
{
    json_begin_object(out, NULL);
    add_base64(out, "leaf", proven->leaf.data, proven->leaf.length);
    json_begin_array(out, "proof");
    for (size_t i = 0; i < proven->count; i++)
        add_base64(out, NULL, proven->proof[i].bytes, SHA256_SIZE);
    json_end_array(out);
    record_json(out, "record", record, NULL);
    end_line(out);
}

void blob_line(struct buf *out, const struct blob *blob)
{
    json_begin_object(out, NULL);
    add_base64(out, "blob", blob->bytes, blob->length);
    json_add_hex(out, "sha256", blob->sha256, SHA256_SIZE);
    end_line(out);
}

void tail_line(struct buf *out, uint64_t records, uint64_t blobs)
{
    json_begin_object(out, NULL);
    json_add_uint(out, "records", records);
    json_add_uint(out, "blobs", blobs);
    end_line(out);
}

struct links {
    struct link {
        struct hash from, to;
    } * items;
    size_t count;
};

/* The blobs that go in. A bundle is handed to other people, so by default it holds no more of a
 * conversation than its triggers cite. */
struct selection {
    enum bundle_content content;
    struct names blobs;

    /* A trigger, its attempt's call and that call's text stand in three records, in any order. */
    struct names cited;  /* attempts and calls */
    struct links ties;   /* from an attempt to its call */
    struct links inputs; /* from a call to its blob */
};

/* Of an attempt, with an empty `call`; or of a call in the turn `seq`, which is 0 for any. */
static struct hash key_of(const Record *record, uint64_t seq, const char *call)
{
    AUTO_FREE char *text = xformat("%s %" PRIu64 " %s", record->run, seq, call);
    struct blob key = blob_of(text, strlen(text));

    return hash_at(key.sha256);
}

static void add_link(struct links *links, struct hash from, struct hash to)
{
    *APPEND(links->items, links->count) = (struct link){from, to};
}

static void add_blob(struct selection *selection, ProtobufCBinaryData sha256)
{
    if (sha256.len == SHA256_SIZE)
        names_add(&selection->blobs, sha256.data);
}

static void add_part(struct selection *selection, const Record *record, Portero__Turn__Part *part)
{
    Portero__Turn one = {.n_request = 1, .request = &part};
    struct names kept = {0};
    bool is_call = part->role == ROLE(TOOL_CALL);

    record_each_blob(&(Record){.exchange = &one}, names_add, &kept);
    if (kept.count && selection->content == BUNDLE_DIALOGUE &&
        (is_call || part->role == ROLE(USER) || part->role == ROLE(MODEL))) {
        names_add(&selection->blobs, kept.items->bytes);
    } else if (kept.count && is_call) {
        add_link(&selection->inputs, key_of(record, record->ref, part->tool_call), *kept.items);
        add_link(&selection->inputs, key_of(record, 0, part->tool_call), *kept.items);
    }
    free(kept.items);
}

static bool is_tool_result(const Portero__Trigger *trigger)
{
    return trigger->source.len > strlen("tool:") &&
           memcmp(trigger->source.data, "tool:", strlen("tool:")) == 0;
}

static void add_trigger(struct selection *selection, const Record *record,
                        const Portero__Trigger *trigger)
{
    add_blob(selection, trigger->excerpt_sha256);
    if (!is_tool_result(trigger))
        add_blob(selection, trigger_snapshot(trigger));
    if (trigger->basis && *trigger->tool_call)
        names_add(&selection->cited, key_of(record, 0, trigger->tool_call).bytes);
}

static void add_evidence(struct selection *selection, const Record *record)
{
    const Portero__Turn *turn = record->exchange;
    uint64_t attempt = record->kind == KIND(CAUSE) ? record->ref : record->seq;

    add_blob(selection, record->request_sha256);
    for (size_t i = 0; record->trigger && i <= record->n_candidates; i++)
        add_trigger(selection, record, i ? record->candidates[i - 1] : record->trigger);
    if (record->trigger && record->trigger->basis)
        names_add(&selection->cited, key_of(record, attempt, "").bytes);
    if (record->turn && *record->tool_call)
        add_link(&selection->ties, key_of(record, attempt, ""),
                 key_of(record, record->turn, record->tool_call));
    for (size_t i = 0; turn && i < turn->n_request + turn->n_reply; i++)
        add_part(selection, record,
                 i < turn->n_request ? turn->request[i] : turn->reply[i - turn->n_request]);
}

static void selection_add(struct selection *selection, const Record *record)
{
    if (selection->content == BUNDLE_ALL_CONTENT)
        record_each_blob(record, names_add, &selection->blobs);
    else if (selection->content != BUNDLE_NO_CONTENT)
        add_evidence(selection, record);
}

/* Adds to `found`, which may be `cited` itself, where the links from what is cited lead. */
static void follow(struct names *cited, const struct links *links, struct names *found)
{
    size_t count = cited->count;

    names_sort(cited);
    for (size_t i = 0; i < links->count; i++)
        if (names_have(&(struct names){cited->items, count}, links->items[i].from.bytes))
            names_add(found, links->items[i].to.bytes);
}

static void selection_finish(struct selection *selection)
{
    follow(&selection->cited, &selection->ties, &selection->cited);
    follow(&selection->cited, &selection->inputs, &selection->blobs);
    names_sort(&selection->blobs);
}

static void selection_free(struct selection *selection)
{
    free(selection->blobs.items);
    free(selection->cited.items);
    free(selection->ties.items);
    free(selection->inputs.items);
}

struct export
{
    struct reader *reader;
    FILE *out;
    struct checkpoint checkpoint;
    struct fault *fault;
    int result;

    struct buf line;
    struct selection selection;
    uint64_t seq, records;
    uint64_t starts;
    struct proven proven;
    /* Neighbours share most of their path. */
    struct span known[TREE_MAX_HEIGHT];
    struct hash roots[TREE_MAX_HEIGHT];
};

static bool send_line(struct export *export)
{
    struct buf *line = &export->line;

    if (line->failed)
        export->result = fail(export->fault, "a line of the bundle does not fit in memory");
    else if (fwrite(line->data, 1, line->length, export->out) != line->length)
        export->result = fail_errno(export->fault, "cannot write the bundle");
    buf_truncate(line, 0);
    return export->result == 0;
}

static int prove(struct txn *txn, void *context, struct fault *fault)
{
    struct export *export = context;
    struct proven *proven = &export->proven;
    struct span path[TREE_MAX_HEIGHT];

    proven->count = tree_path(export->seq - 1, export->checkpoint.size, path);
    for (size_t i = 0; i < proven->count; i++) {
        if (memcmp(&path[i], &export->known[i], sizeof(path[i])) != 0 &&
            span_root(txn, path[i], &export->roots[i], fault) < 0)
            return -1;
        export->known[i] = path[i];
        proven->proof[proven->count - 1 - i] = export->roots[i];
    }
    return 0;
}

bool is_proven(const struct proven *proven, struct checkpoint checkpoint, uint64_t seq)
{
    return tree_includes(checkpoint.root, checkpoint.size, seq - 1,
                         tree_leaf(buf_text(&proven->leaf), proven->leaf.length), proven->proof,
                         proven->count);
}

static bool export_record(void *context, const Record *record)
{
    struct export *export = context;

    export->seq = record->seq;
    buf_truncate(&export->proven.leaf, 0);
    if (reader_leaf(export->reader, record->seq, &export->proven.leaf, export->fault) < 0 ||
        reader_read(export->reader, prove, export, export->fault) < 0)
        export->result = -1;
    else if (!is_proven(&export->proven, export->checkpoint, record->seq))
        export->result =
            fail(export->fault, "record %" PRIu64 " is not in the checkpoint; run `portero verify`",
                 record->seq);
    if (export->result < 0)
        return false;

    selection_add(&export->selection, record);
    export->starts += record->kind == KIND(START);
    export->records++;
    record_line(&export->line, &export->proven, record);
    return send_line(export);
}

static void export_query(struct export *export, struct query query)
{
    query.before = export->checkpoint.size + 1;
    if (export->result == 0 &&
        reader_query(export->reader, &query, export_record, export, export->fault) < 0)
        export->result = -1;
}

static uint64_t export_blobs(struct export *export)
{
    struct hash *names = export->selection.blobs.items;
    uint64_t count = 0;

    for (size_t i = 0; i < export->selection.blobs.count && export->result == 0; i++) {
        AUTO_BUF struct buf bytes = BUF(MAX_LINE);
        if ((i && hash_equal(names[i - 1], names[i].bytes)) ||
            !reader_blob(export->reader, (ProtobufCBinaryData){SHA256_SIZE, names[i].bytes},
                         &bytes))
            continue;
        struct blob blob = blob_of(bytes.data, bytes.length);
        blob_line(&export->line, &blob);
        count += send_line(export);
    }
    return count;
}

static int compare_ids(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

/* Each once and by id, so that a bundle has one spelling. */
static void put_in_order(const struct list *given, struct list *runs)
{
    AUTO_FREE char **ids = xcalloc(given->count, sizeof(*ids));

    memcpy(ids, given->items, given->count * sizeof(*ids));
    qsort(ids, given->count, sizeof(*ids), compare_ids);
    for (size_t i = 0; i < given->count; i++)
        if (!i || !equal(ids[i - 1], ids[i]))
            list_add(runs, ids[i]);
}

static void export_runs(struct export *export, const struct list *runs)
{
    for (size_t i = 0; i < runs->count && export->result == 0; i++) {
        uint64_t earlier = export->records;
        export_query(export, (struct query){.run = runs->items[i]});
        if (export->result == 0 && export->records == earlier)
            export->result =
                fail(export->fault, "the checkpoint is older than run %s", runs->items[i]);
    }
    if (export->starts < runs->count) /* show why */
        export_query(export, (struct query){.kind = KIND(PRUNE)});
}

struct head {
    struct store_status status;
    struct key_chain *keys;
};

static int load_head(struct txn *txn, void *context, struct fault *fault)
{
    struct head *head = context;

    key_chain_load(txn, head->keys);
    return status_load(txn, &head->status, fault);
}

int bundle_write(struct reader *reader, const struct list *given, const char *checkpoint,
                 enum bundle_content content, FILE *out, struct fault *fault)
{
    struct export export = {
        .reader = reader, .out = out, .selection.content = content, .fault = fault};
    AUTO_KEY_CHAIN struct key_chain keys = {0};
    struct head head = {.keys = &keys};
    AUTO_LIST struct list runs = {0};

    if (!given->count || given->count > BUNDLE_MAX_RUNS)
        return fail(fault, "a bundle holds 1 to %d runs", BUNDLE_MAX_RUNS);
    if (remote_in_use())
        return remote_bundle(given, checkpoint, content, out, fault);
    put_in_order(given, &runs);
    if (reader_read(reader, load_head, &head, fault) < 0 ||
        key_chain_open(&keys, head.status.key, fault) < 0)
        return -1;
    checkpoint = checkpoint ? checkpoint : head.status.checkpoint;
    int signer = key_chain_checkpoint(&keys, &export.checkpoint, checkpoint, fault);
    if (signer < 0)
        return fail(fault, "cannot use the checkpoint: %s", fault->text);

    export.line = export.proven.leaf = BUF(MAX_LINE);
    head_line(&export.line, &runs, keys.links[signer].key.text, checkpoint,
              &(struct list){keys.handovers.items, (size_t)signer});
    send_line(&export);
    export_runs(&export, &runs);
    selection_finish(&export.selection);
    uint64_t blobs = export_blobs(&export);
    tail_line(&export.line, export.records, blobs);
    if (export.result == 0)
        send_line(&export);
    buf_free(&export.line);
    buf_free(&export.proven.leaf);
    selection_free(&export.selection);
    return export.result;
}

static ssize_t collect(void *lines, const char *bytes, size_t length)
{
    return buf_add(lines, bytes, length) ? (ssize_t)length : 0;
}

int bundle_pack(struct reader *reader, const struct list *runs, struct buf *out,
                struct fault *fault)
{
    FILE *file = fopencookie(out, "w", (cookie_io_functions_t){.write = collect});

    if (!file)
        die("out of memory");
    int result = bundle_write(reader, runs, NULL, BUNDLE_DIALOGUE, file, fault);
    if (fclose(file) != 0 || out->failed)
        return fail(fault, "those runs have too many records for one report; choose fewer");
    return result;
}
