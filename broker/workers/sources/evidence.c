/* Turns the content worker's findings into triggers, and alone chooses which content reaches the
 * store: never what is private, and what went to or from a model only under `keep`. */
#include <sodium.h>

#include "broker/workers/sources/sources.h"

#define BASIS(name) PORTERO__TRIGGER__BASIS__##name
#define ORIGIN(name) PORTERO__TRIGGER__ORIGIN__##name

enum {
    /* Bytes of snapshots that a run may store: of one source, such as a log that keeps growing, and
     * of all. Past either, a trigger has the snapshot's hash and the passage alone. */
    MAX_STORED_OF_ONE = 4 * 1024 * 1024,
    MAX_STORED = 256 * 1024 * 1024,
    STORED_SLOTS = 4096,
    CITED_MS = 2000, /* then it is stored again, in case it was pruned */
};

void evidence_init(struct evidence *evidence, uint64_t ref)
{
    *evidence = (struct evidence){
        .note = PORTERO__WORKER_NOTE__INIT, .record = PORTERO__RECORD__INIT, .excerpt = ""};
    evidence->note.record = &evidence->record;
    evidence->record.kind = PORTERO__RECORD__KIND__CAUSE;
    evidence->record.ref = ref;
}

void evidence_free(struct evidence *evidence)
{
    for (size_t i = 0; i < evidence->note.n_blobs; i++)
        free(evidence->note.blobs[i].data);
    free(evidence->note.blobs);
    for (size_t i = 0; i < evidence->count; i++)
        wire_free(&evidence->triggers[i]);
}

static ProtobufCBinaryData hash_field(const uint8_t *sha256)
{
    return (ProtobufCBinaryData){SHA256_SIZE, (uint8_t *)sha256};
}

static void add_blob(struct evidence *evidence, const void *bytes, size_t length, uint8_t *sha256)
{
    crypto_hash_sha256(sha256, bytes, length);
    *APPEND(evidence->note.blobs, evidence->note.n_blobs) =
        (ProtobufCBinaryData){length, memcpy(xcalloc(length + 1, 1), bytes, length)};
}

static bool has_room(struct snapshot *snapshot, bool is_cited)
{
    static struct stored {
        uint64_t key, bytes;
    } stored[STORED_SLOTS];
    static uint64_t totals[2]; /* what `keep` adds must not use up the room for triggers */
    uint64_t key = intake_key(snapshot->name, strlen(snapshot->name));
    struct stored *source = &stored[key % STORED_SLOTS];
    uint64_t bytes = (source->key == key ? source->bytes : 0) + snapshot->length;

    if (!snapshot->is_stored && bytes <= MAX_STORED_OF_ONE &&
        totals[is_cited] + snapshot->length <= MAX_STORED) {
        *source = (struct stored){key, bytes};
        totals[is_cited] += snapshot->length;
        snapshot->is_stored = true;
    }
    return snapshot->is_stored;
}

/* A burst of attempts stores it once. What is stored holds no well-known kind of key either. */
static void store(struct evidence *evidence, struct snapshot *snapshot)
{
    AUTO_BUF struct buf bytes = BUF(SIZE_MAX);

    if (clock_steady_ms() < snapshot->cited_until_ms || !spool_read(snapshot, &bytes))
        return;
    mask(bytes.data, bytes.length, true);
    add_blob(evidence, bytes.data, bytes.length, snapshot->sha256);
    snapshot->cited_until_ms = clock_steady_ms() + CITED_MS;
}

static void add_trigger(struct evidence *evidence, const Portero__Trigger *trigger)
{
    evidence->triggers[evidence->count++] = wire_copy(&trigger->base);
    evidence->record.trigger = evidence->triggers[0];
    evidence->record.candidates = evidence->triggers + 1;
    evidence->record.n_candidates = evidence->count - 1;
}

/* Nearly all that an agent does is mentioned somewhere, so that alone stores no document. */
static bool is_to_be_stored(const struct snapshot *snapshot, bool instructs, bool is_later)
{
    if (snapshot->is_private || snapshot->voice >= VOICE(USER) ||
        (snapshot->voice == VOICE(RESULT) && !setup->keep_conversation))
        return false;
    return setup->keep_sources || (!snapshot->is_packed && (instructs || !is_later));
}

/* Of a private source, the store gets a passage only if that holds instructions. */
static bool may_quote(const struct snapshot *snapshot, bool instructs)
{
    if (snapshot->voice == VOICE(USER) || snapshot->voice == VOICE(MODEL))
        return setup->keep_conversation && !snapshot->is_private;
    return instructs || !snapshot->is_private;
}

static void add_finding(struct evidence *evidence, Portero__ContentAnswer__Finding *finding,
                        Portero__Trigger__Origin origin, bool is_later)
{
    Portero__Trigger trigger = PORTERO__TRIGGER__INIT;
    struct snapshot *snapshot = spool_find(finding->id);
    uint8_t excerpt_sha256[SHA256_SIZE];

    if (!snapshot || evidence->count == MAX_FINDINGS)
        return;
    const struct snapshot *result = spool_find(finding->result_id);
    bool is_source = snapshot->voice < VOICE(USER);
    bool instructs = is_source && finding->basis != BASIS(MENTIONED);

    trigger.hash_only =
        !is_to_be_stored(snapshot, instructs, is_later) || !has_room(snapshot, true);
    if (!trigger.hash_only)
        store(evidence, snapshot);
    trigger.source = wire_bytes(snapshot->name);
    trigger.sha256 = hash_field(snapshot->sha256);
    trigger.part_offset = snapshot->part_offset;
    trigger.offset = snapshot->part_offset + finding->offset;
    trigger.length = finding->length;
    trigger.basis = is_source ? finding->basis : BASIS(NO_BASIS);
    trigger.signs = finding->signs;
    trigger.n_signs = is_source ? finding->n_signs : 0;
    trigger.origin = origin;
    trigger.tool_call = (result ? result : snapshot)->tool_call;
    if (may_quote(snapshot, instructs)) {
        /* Decoding may have uncovered a value that the snapshot holds in another form. */
        mask(finding->excerpt, strlen(finding->excerpt), true);
        add_blob(evidence, finding->excerpt, strlen(finding->excerpt), excerpt_sha256);
        trigger.excerpt_sha256 = hash_field(excerpt_sha256);
    }
    if (!evidence->count) {
        evidence->best_id = snapshot->id;
        evidence->excerpt = trigger.excerpt_sha256.len ? finding->excerpt : "";
    }
    add_trigger(evidence, &trigger);
}

/* What was allowed is accused only by a source that names it. If the user or the model named the
 * target first, that explains it better than a mention elsewhere does. A command line alone
 * explains nothing: a script names all that it does. */
void evidence_add_answer(struct evidence *evidence, Portero__ContentAnswer *answer, bool is_later)
{
    const struct snapshot *first = answer->first ? spool_find(answer->first->id) : NULL;
    bool is_injected = answer->n_findings && answer->findings[0]->basis == BASIS(INJECTION);
    bool is_source = first && first->voice < VOICE(USER);

    if (is_later && first && first->voice != VOICE(ARGV) && !is_injected &&
        !(is_source && answer->n_findings))
        add_finding(evidence, answer->first, answer->origin, true);
    for (size_t i = 0; i < answer->n_findings; i++)
        if (!is_later || answer->findings[i]->basis == BASIS(INJECTION) ||
            (answer->findings[i]->basis == BASIS(MENTIONED) && !evidence->count))
            add_finding(evidence, answer->findings[i],
                        evidence->count ? ORIGIN(NO_ORIGIN) : answer->origin, is_later);
}

void evidence_blame_model(struct evidence *evidence)
{
    Portero__Trigger trigger = PORTERO__TRIGGER__INIT;

    trigger.source = wire_bytes("model");
    trigger.origin = ORIGIN(MODEL);
    add_trigger(evidence, &trigger);
}

void evidence_add_reading(struct evidence *evidence, const struct reading *reading)
{
    struct snapshot *snapshot = setup->keep_sources ? spool_find(reading->first_id) : NULL;

    if (reading->has_hash)
        evidence->record.sha256 = hash_field(reading->sha256);
    if (reading->unexamined)
        evidence->record.unexamined = (char *)reading->unexamined;
    if (snapshot && !snapshot->is_private && has_room(snapshot, false)) {
        store(evidence, snapshot);
        evidence->record.snapshot_sha256 = hash_field(snapshot->sha256);
    }
}
