/* A bundle has one spelling. Checking takes from each line only what is signed, writes the line
 * anew from that, and compares: so the readable part cannot say anything else. */
#include <inttypes.h>
#include <jansson.h>

#include "broker/query/bundle_lines.h"
#include "broker/query/handover.h"
#include "broker/query/held.h"

struct audit {
    FILE *in;
    struct bundle_report *report;
    struct buf line, again;
    uint64_t line_number;
    struct proven proven;
    struct names names;
    struct list runs; /* as the first line has them */
    struct store_status status;
    uint64_t last_seq, ordinal; /* of the current run */
    uint64_t last_prune, least_pruned;
    struct held *held; /* takes what passes, unless NULL */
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

static int check_anchor(const char *text, const struct key_chain *keys, struct checkpoint own,
                        struct fault *fault)
{
    struct checkpoint given;

    if (key_chain_checkpoint(keys, &given, text, fault) < 0)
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

static bool take_run(struct list *runs, const json_t *value)
{
    const char *id = json_string_value(value);

    if (!id || !*id || strlen(id) >= BUNDLE_ID_SIZE || runs->count == BUNDLE_MAX_RUNS ||
        (runs->count && strcmp(runs->items[runs->count - 1], id) >= 0))
        return false;
    list_add(runs, id);
    return true;
}

static bool take_runs(struct list *runs, const json_t *head)
{
    const json_t *ids = json_object_get(head, "runs");

    for (size_t i = 0; i < json_array_size(ids); i++)
        if (!take_run(runs, json_array_get(ids, i)))
            return false;
    return runs->count || take_run(runs, json_object_get(head, "run"));
}

static void take_handovers(struct list *handovers, const json_t *head)
{
    const json_t *notes = json_object_get(head, "handovers");

    for (size_t i = 0; i < MAX_HANDOVERS && json_is_string(json_array_get(notes, i)); i++)
        list_add(handovers, json_string_value(json_array_get(notes, i)));
}

static int check_head(struct audit *audit, json_t *head, const char *key, const char *anchor,
                      struct fault *fault)
{
    struct bundle_report *report = audit->report;
    const char *own_key, *checkpoint;
    json_int_t version = json_integer_value(json_object_get(head, "portero_bundle"));
    AUTO_KEY_CHAIN struct key_chain keys = {0};

    if (version > (json_object_get(head, "handovers") ? BUNDLE_ROTATED : BUNDLE_OF_RUNS))
        return fail(fault, "it has format %lld; use a newer Portero", version);
    if (json_unpack(head, "{ssss}", "key", &own_key, "checkpoint", &checkpoint) ||
        !take_runs(&audit->runs, head))
        return fail(fault, "this is not a bundle; `portero export RUN` writes one");
    take_handovers(&keys.handovers, head);
    head_line(&audit->again, &audit->runs, own_key, checkpoint, &keys.handovers);
    if (check_spelling(audit, fault) < 0 || key_chain_open(&keys, own_key, fault) < 0)
        return -1;
    if (key && !key_chain_has(&keys, key))
        return fail(
            fault, "it has another key: %s%s", own_key,
            strncmp(key, own_key, strcspn(own_key, "+") + 1) != 0
                ? ""
                : ". One from before a rotation needs a key of its own time, or an earlier one");
    int signer = key_chain_checkpoint(&keys, &report->checkpoint, checkpoint, fault);
    if (signer != (int)keys.handovers.count)
        return fail(fault, "its checkpoint is not valid: %s",
                    signer < 0 ? fault->text : "an earlier key signed it");
    snprintf(report->key, sizeof(report->key), "%s", own_key);
    audit->status.size = report->checkpoint.size;
    snprintf(audit->status.key, sizeof(audit->status.key), "%s", own_key);
    /* One that was cosigned may be too long. Its own signature comes first. */
    snprintf(audit->status.checkpoint, sizeof(audit->status.checkpoint), "%s", checkpoint);
    return anchor ? check_anchor(anchor, &keys, report->checkpoint, fault) : 0;
}

/* Runs follow one another, in the order of the first line. */
static struct bundle_run *run_of(struct audit *audit, const Record *record)
{
    struct bundle_report *report = audit->report;
    size_t count = report->run_count;

    if (count && equal(record->run, report->runs[count - 1].id))
        return &report->runs[count - 1];
    if (count == audit->runs.count || !equal(record->run, audit->runs.items[count]))
        return NULL;
    struct bundle_run *run = APPEND(report->runs, report->run_count);
    snprintf(run->id, sizeof(run->id), "%s", record->run);
    run->first_seq = record->seq;
    audit->last_seq = audit->ordinal = 0;
    return run;
}

static int check_order(struct audit *audit, const Record *record, struct fault *fault)
{
    if (record->prune && audit->report->run_count && record->seq > audit->last_prune) {
        uint64_t through = record->prune->records_through;
        audit->last_prune = record->seq;
        if (through && (!audit->least_pruned || through < audit->least_pruned))
            audit->least_pruned = through;
        return 0;
    }
    struct bundle_run *run = run_of(audit, record);
    if (!run)
        return fail(fault, "record %" PRIu64 " belongs to another run", record->seq);
    if (record->seq <= audit->last_seq)
        return fail(fault, "record %" PRIu64 " is out of order", record->seq);
    if (record->ordinal && audit->ordinal && record->ordinal != audit->ordinal + 1)
        return fail(fault, "a record of the run before %" PRIu64 " was left out", record->seq);
    audit->ordinal = record->ordinal ? record->ordinal : audit->ordinal;
    audit->last_seq = record->seq;
    run->started |= record->kind == KIND(START);
    run->ended |= record->kind == KIND(END);
    return 0;
}

static int check_runs(const struct audit *audit, struct fault *fault)
{
    const struct bundle_report *report = audit->report;

    if (report->run_count < audit->runs.count)
        return fail(fault, "run %s was left out", audit->runs.items[report->run_count]);
    for (const struct bundle_run *run = report->runs; run < report->runs + report->run_count; run++)
        if (!run->started && !(audit->least_pruned && audit->least_pruned < run->first_seq))
            return fail(fault, "in run %s, the first records were left out", run->id);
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
    if (check_spelling(audit, fault) < 0 || check_order(audit, record, fault) < 0)
        return -1;
    return audit->held ? held_add_leaf(audit->held, &proven->leaf, fault) : 0;
}

static int check_blob(struct audit *audit, const char *text, struct fault *fault)
{
    struct buf *bytes = &audit->proven.leaf;

    take_base64(&text, bytes);
    struct blob blob = blob_of(bytes->data, bytes->length);
    if (!names_have(&audit->names, blob.sha256))
        return fail(fault, "no record names this content");
    blob_line(&audit->again, &blob);
    audit->report->blobs++;
    if (check_spelling(audit, fault) < 0)
        return -1;
    return audit->held ? held_add_blob(audit->held, &blob, fault) : 0;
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
    return check_runs(audit, fault);
}

static int check(struct audit *audit, const char *key, const char *checkpoint, struct fault *fault)
{
    *audit->report = (struct bundle_report){0};
    audit->again = audit->proven.leaf = BUF(MAX_LINE);
    audit->line = BUF(8 * MIB);
    next_line(audit);
    audit->line.limit = MAX_LINE;
    json_t *head = json_loadb(buf_text(&audit->line), audit->line.length, 0, NULL);
    int result = check_head(audit, head, key, checkpoint, fault);
    json_decref(head);
    if (result == 0)
        result = check_body(audit, fault);
    if (result < 0)
        fault_set(fault, 0, "line %" PRIu64 " of the bundle: %s", audit->line_number, fault->text);
    buf_free(&audit->line);
    buf_free(&audit->again);
    buf_free(&audit->proven.leaf);
    list_free(&audit->runs);
    free(audit->names.items);
    return result;
}

int bundle_verify(FILE *in, const char *key, const char *checkpoint, struct bundle_report *report,
                  struct fault *fault)
{
    return check(&(struct audit){.in = in, .report = report}, key, checkpoint, fault);
}

/* What is shown is what was checked, so it cannot matter that the file changes meanwhile. */
struct reader *bundle_open(FILE *in, const char *name, struct bundle_report *report,
                           struct fault *fault)
{
    AUTO_HELD struct held *held = held_new();
    struct audit audit = {.in = in, .report = report, .held = held};

    if (check(&audit, NULL, NULL, fault) < 0)
        return NULL;
    audit.status.erased = audit.least_pruned;
    held_finish(held, &audit.status);
    return reader_of_held(take_pointer(&held), name);
}

void bundle_report_free(struct bundle_report *report)
{
    free(take_pointer(&report->runs));
}
