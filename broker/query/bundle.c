/* A bundle has one spelling. Checking takes from each line only what is signed, writes the line
 * anew from that, and compares: so the readable part cannot say anything else. */
#include "broker/query/bundle.h"

#include <inttypes.h>
#include <jansson.h>

#include "broker/query/render.h"
#include "broker/query/search.h"
#include "proto/json_values.h"

#define BASE64 sodium_base64_VARIANT_ORIGINAL
#define MAX_LINE (256 * MIB)

enum {
    BUNDLE_VERSION = 1
};

struct proven {
    struct buf leaf;
    struct hash proof[TREE_MAX_HEIGHT];
    size_t count;
};

struct names {
    struct hash *items;
    size_t count;
};

static void names_add(void *context, const uint8_t *sha256)
{
    struct names *names = context;
    *APPEND(names->items, names->count) = hash_at(sha256);
}

static int compare_hash(const void *left, const void *right)
{
    return memcmp(left, right, SHA256_SIZE);
}

static void names_sort(struct names *names)
{
    if (names->count)
        qsort(names->items, names->count, sizeof(*names->items), compare_hash);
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

static void head_line(struct buf *out, const char *run, const char *key, const char *checkpoint)
{
    json_begin_object(out, NULL);
    json_add_int(out, "portero_bundle", BUNDLE_VERSION);
    json_add_text(out, "run", run);
    json_add_text(out, "key", key);
    json_add_text(out, "checkpoint", checkpoint);
    end_line(out);
}

static void record_line(struct buf *out, const struct proven *proven, const Record *record)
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

static void blob_line(struct buf *out, const struct blob *blob)
{
    json_begin_object(out, NULL);
    add_base64(out, "blob", blob->bytes, blob->length);
    json_add_hex(out, "sha256", blob->sha256, SHA256_SIZE);
    end_line(out);
}

static void tail_line(struct buf *out, uint64_t records, uint64_t blobs)
{
    json_begin_object(out, NULL);
    json_add_uint(out, "records", records);
    json_add_uint(out, "blobs", blobs);
    end_line(out);
}

struct export
{
    struct reader *reader;
    FILE *out;
    enum bundle_content content;
    struct checkpoint checkpoint;
    struct fault *fault;
    int result;

    struct buf line;
    struct names names;
    uint64_t seq, records;
    bool started;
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

static bool is_proven(const struct proven *proven, struct checkpoint checkpoint, uint64_t seq)
{
    return tree_includes(checkpoint.root, checkpoint.size, seq - 1,
                         tree_leaf(buf_text(&proven->leaf), proven->leaf.length), proven->proof,
                         proven->count);
}

static bool export_record(void *context, const Record *record)
{
    struct export *export = context;
    Record named = *record;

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

    named.result = export->content == BUNDLE_ALL_CONTENT ? record->result : NULL;
    named.snapshot_sha256.len =
        export->content == BUNDLE_ALL_CONTENT ? record->snapshot_sha256.len : 0;
    if (export->content != BUNDLE_NO_CONTENT)
        record_each_blob(&named, names_add, &export->names);
    export->started |= record->kind == KIND(START);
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
    struct hash *names = export->names.items;
    uint64_t count = 0;

    for (size_t i = 0; i < export->names.count && export->result == 0; i++) {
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

int bundle_write(struct reader *reader, const char *run, const char *checkpoint,
                 enum bundle_content content, FILE *out, struct fault *fault)
{
    struct export export = {.reader = reader, .out = out, .content = content, .fault = fault};
    struct store_status status;
    struct verifier verifier;

    if (reader_status(reader, &status, fault) < 0 ||
        verifier_parse(&verifier, status.key, fault) < 0)
        return -1;
    checkpoint = checkpoint ? checkpoint : status.checkpoint;
    if (checkpoint_open(&export.checkpoint, checkpoint, &verifier, fault) < 0)
        return fail(fault, "cannot use the checkpoint: %s", fault->text);

    export.line = export.proven.leaf = BUF(MAX_LINE);
    head_line(&export.line, run, status.key, checkpoint);
    send_line(&export);
    export_query(&export, (struct query){.run = run});
    if (export.result == 0 && !export.records)
        export.result = fail(fault, "the checkpoint is older than run %s", run);
    if (!export.started) /* show why */
        export_query(&export, (struct query){.kind = KIND(PRUNE)});
    names_sort(&export.names);
    uint64_t blobs = export_blobs(&export);
    tail_line(&export.line, export.records, blobs);
    if (export.result == 0)
        send_line(&export);
    buf_free(&export.line);
    buf_free(&export.proven.leaf);
    free(export.names.items);
    return export.result;
}

struct audit {
    FILE *in;
    struct bundle_report *report;
    struct buf line, again;
    uint64_t line_number;
    struct proven proven;
    struct names names;
    uint64_t first_seq, last_seq, ordinal;
    bool start_was_pruned;
};

static void next_line(struct audit *audit)
{
    char chunk[16 * 1024];
    int byte = 0;

    buf_truncate(&audit->line, 0);
    buf_truncate(&audit->again, 0);
    audit->line_number++;
    while (byte != '\n' && byte != EOF && !audit->line.failed) {
        size_t length = 0;
        while (length < sizeof(chunk) && byte != '\n' && (byte = getc_unlocked(audit->in)) != EOF)
            chunk[length++] = (char)byte;
        buf_add(&audit->line, chunk, length);
    }
}

static int check_spelling(const struct audit *audit, struct fault *fault)
{
    if (audit->line.failed || audit->again.failed || audit->line.length != audit->again.length ||
        memcmp(audit->line.data, audit->again.data, audit->again.length) != 0)
        return fail(fault, "it was edited or cut, and is not what `portero export` wrote");
    return 0;
}

static bool skip(const char **text, const char *expected)
{
    bool found = starts_with(*text, expected);
    *text += found ? strlen(expected) : 0;
    return found;
}

static bool take_base64(const char **text, struct buf *out)
{
    size_t length = skip(text, "\"") ? strcspn(*text, "\"") : 0, size;

    buf_truncate(out, 0);
    uint8_t *room = buf_reserve(out, length);
    if (!room || sodium_base642bin(room, length, *text, length, NULL, &size, NULL, BASE64) < 0)
        return false;
    buf_commit(out, size);
    *text += length;
    return skip(text, "\"");
}

static int check_anchor(const char *text, const struct verifier *verifier, struct checkpoint own,
                        struct fault *fault)
{
    struct checkpoint given;

    if (checkpoint_open(&given, text, verifier, fault) < 0)
        return fail(fault, "the given checkpoint does not fit this bundle: %s", fault->text);
    if (given.size != own.size)
        return fail(fault,
                    "its proofs are for a tree of %" PRIu64 " records, not %" PRIu64
                    "; make it with `portero export --checkpoint FILE`",
                    own.size, given.size);
    if (!hash_equal(given.root, own.root.bytes))
        return fail(fault, "the store was rewritten: its tree is not that of the given checkpoint");
    return 0;
}

static int check_head(struct audit *audit, json_t *head, const char *key, const char *anchor,
                      struct fault *fault)
{
    struct bundle_report *report = audit->report;
    const char *run, *own_key, *checkpoint;
    json_int_t version = json_integer_value(json_object_get(head, "portero_bundle"));
    struct verifier verifier;

    if (version > BUNDLE_VERSION)
        return fail(fault, "it has format %lld; use a newer Portero", version);
    if (json_unpack(head, "{ssssss}", "run", &run, "key", &own_key, "checkpoint", &checkpoint) ||
        strlen(run) >= sizeof(report->run))
        return fail(fault, "this is not a bundle; `portero export RUN` writes one");
    head_line(&audit->again, run, own_key, checkpoint);
    if (check_spelling(audit, fault) < 0 || verifier_parse(&verifier, own_key, fault) < 0)
        return -1;
    if (key && !equal(key, own_key))
        return fail(fault, "it has another key: %s", own_key);
    if (checkpoint_open(&report->checkpoint, checkpoint, &verifier, fault) < 0)
        return fail(fault, "its checkpoint is not valid: %s", fault->text);
    snprintf(report->run, sizeof(report->run), "%s", run);
    verifier_format(&verifier, report->key);
    return anchor ? check_anchor(anchor, &verifier, report->checkpoint, fault) : 0;
}

static int check_order(struct audit *audit, const Record *record, struct fault *fault)
{
    struct bundle_report *report = audit->report;

    if (record->prune && audit->first_seq) {
        audit->start_was_pruned |=
            record->prune->records_through && record->prune->records_through < audit->first_seq;
        return 0;
    }
    if (!equal(record->run, report->run))
        return fail(fault, "record %" PRIu64 " belongs to another run", record->seq);
    if (record->seq <= audit->last_seq)
        return fail(fault, "record %" PRIu64 " is out of order", record->seq);
    if (record->ordinal && audit->ordinal && record->ordinal != audit->ordinal + 1)
        return fail(fault, "a record of the run before %" PRIu64 " was left out", record->seq);
    audit->ordinal = record->ordinal ? record->ordinal : audit->ordinal;
    audit->first_seq = audit->first_seq ? audit->first_seq : record->seq;
    audit->last_seq = record->seq;
    report->started |= record->kind == KIND(START);
    report->ended |= record->kind == KIND(END);
    return 0;
}

static int check_record(struct audit *audit, const char *text, struct fault *fault)
{
    struct proven *proven = &audit->proven;
    AUTO_BUF struct buf hash = BUF(KIB);
    AUTO_MESSAGE Record *record = NULL;

    if (take_base64(&text, &proven->leaf) && skip(&text, ",\"proof\":["))
        record = portero__record__unpack(NULL, proven->leaf.length, proven->leaf.data);
    for (proven->count = 0;
         proven->count < TREE_MAX_HEIGHT && take_base64(&text, &hash) && hash.length == SHA256_SIZE;
         skip(&text, ","))
        proven->proof[proven->count++] = hash_at(hash.data);
    if (!record || !is_proven(proven, audit->report->checkpoint, record->seq))
        return fail(fault, "the record is not in the signed tree");
    record_line(&audit->again, proven, record);
    record_each_blob(record, names_add, &audit->names);
    audit->report->records++;
    return check_spelling(audit, fault) < 0 ? -1 : check_order(audit, record, fault);
}

static int check_blob(struct audit *audit, const char *text, struct fault *fault)
{
    struct buf *bytes = &audit->proven.leaf;
    const struct names *names = &audit->names;

    take_base64(&text, bytes);
    struct blob blob = blob_of(bytes->data, bytes->length);
    if (!names->count ||
        !bsearch(blob.sha256, names->items, names->count, sizeof(*names->items), compare_hash))
        return fail(fault, "no record names this content");
    blob_line(&audit->again, &blob);
    audit->report->blobs++;
    return check_spelling(audit, fault);
}

static int check_body(struct audit *audit, struct fault *fault)
{
    const char *text;

    while (next_line(audit), text = buf_text(&audit->line), skip(&text, "{\"leaf\":"))
        if (check_record(audit, text, fault) < 0)
            return -1;
    names_sort(&audit->names);
    for (; skip(&text, "{\"blob\":"); next_line(audit), text = buf_text(&audit->line))
        if (check_blob(audit, text, fault) < 0)
            return -1;
    tail_line(&audit->again, audit->report->records, audit->report->blobs);
    if (check_spelling(audit, fault) < 0)
        return -1;
    if (getc_unlocked(audit->in) != EOF)
        return fail(fault, "something follows the last line");
    if (!audit->report->started && !audit->start_was_pruned)
        return fail(fault, "the run's first records were left out");
    return 0;
}

int bundle_verify(FILE *in, const char *key, const char *checkpoint, struct bundle_report *report,
                  struct fault *fault)
{
    struct audit audit = {.in = in, .report = report};

    *report = (struct bundle_report){0};
    audit.again = audit.proven.leaf = BUF(MAX_LINE);
    audit.line = BUF(MIB);
    next_line(&audit);
    audit.line.limit = MAX_LINE;
    json_t *head = json_loadb(buf_text(&audit.line), audit.line.length, 0, NULL);
    int result = check_head(&audit, head, key, checkpoint, fault);
    json_decref(head);
    if (result == 0)
        result = check_body(&audit, fault);
    if (result < 0)
        fault_set(fault, 0, "line %" PRIu64 " of the bundle: %s", audit.line_number, fault->text);
    buf_free(&audit.line);
    buf_free(&audit.again);
    buf_free(&audit.proven.leaf);
    free(audit.names.items);
    return result;
}
