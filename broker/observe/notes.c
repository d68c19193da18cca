#include "broker/observe/notes.h"

#define MAX_RECORD (256 * KIB)

static uint64_t *refs; /* ascending */
static size_t ref_count;
static uint64_t cause_count;

void notes_allow_ref(uint64_t seq)
{
    if (!ref_count || seq > refs[ref_count - 1])
        *APPEND(refs, ref_count) = seq;
}

static int compare_seq(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static bool is_of_this_run(uint64_t seq)
{
    return !seq || (ref_count && bsearch(&seq, refs, ref_count, sizeof(seq), compare_seq));
}

void notes_add_blobs(const Portero__WorkerNote *note)
{
    for (size_t i = 0; i < note->n_blobs; i++) {
        struct blob blob = blob_of(note->blobs[i].data, note->blobs[i].len);
        journal_blob(&blob);
    }
}

/* Causes do not count towards `limits.records`, since they must not bear on a decision. So they
 * have an allowance of their own. */
bool notes_add(const struct run *run, const Portero__WorkerNote *note)
{
    const Portero__Record *said = note->record;
    Portero__Record record = PORTERO__RECORD__INIT;
    uint64_t limit = run->grant->limits.records;

    if (!said || portero__record__get_packed_size(said) > MAX_RECORD ||
        !is_of_this_run(said->ref) || !is_of_this_run(said->turn))
        return false;
    if (limit && ++cause_count > 2 * limit)
        return false;
    record.kind = PORTERO__RECORD__KIND__CAUSE;
    record.ref = said->ref;
    record.target = said->target;
    record.count = said->count;
    record.turn = said->turn;
    record.tool_call = said->tool_call;
    record.tied_by = said->tied_by;
    record.sha256 = said->sha256;
    record.snapshot_sha256 = said->snapshot_sha256;
    record.unexamined = said->unexamined;
    record.trigger = said->trigger;
    record.candidates = said->candidates;
    record.n_candidates = said->n_candidates;
    notes_add_blobs(note);
    journal_note(&record);
    return true;
}
