/* The agent's stdin as a source. It comes in pieces, and may be one document or a protocol that
 * goes on for the whole run, so a snapshot is taken only when an attempt could need it. */
#include <sodium.h>
#include <sys/param.h>

#include "broker/shared/examination.h"
#include "broker/workers/sources/sources.h"

enum {
    PAUSE_NS = 1000 * 1000 * 1000, /* after which what comes counts as read later */
    MAX_REPEATED = 64 * 1024,      /* of a snapshot, in the next one */
};

static struct buf bytes = {.limit = INPUT_MAX_SIZE};
static struct snapshot next = {.name = "stdin", .voice = VOICE(INPUT)};
static size_t flushed, noted;

void input_flush(void)
{
    if (flushed == bytes.length)
        return;
    intake_piece(&next, bytes.data + next.part_offset, bytes.length - next.part_offset);
    flushed = bytes.length;
    if (flushed - next.part_offset > MAX_REPEATED)
        next.part_offset = flushed - PIECE_OVERLAP;
}

void input_add(const Source *source)
{
    if (bytes.length - next.part_offset + source->content.len > SOURCE_MAX_SIZE ||
        source->time_ns - PAUSE_NS > next.time_ns)
        input_flush();
    if (flushed == bytes.length)
        next.time_ns = source->time_ns;
    next.is_private |= source->is_private;
    buf_add(&bytes, source->content.data, source->content.len);
}

void input_end(void)
{
    AUTO_EVIDENCE struct evidence cause = {0};
    struct reading reading = {.has_hash = !bytes.failed};
    struct snapshot start = next;

    if (noted == bytes.length)
        return;
    noted = bytes.length;
    mask(bytes.data, bytes.length, false);
    crypto_hash_sha256(reading.sha256, bytes.data, bytes.length);
    start.part_offset = 0;
    if (setup->keep_sources)
        reading.first_id = intake_piece(&start, bytes.data, MIN(bytes.length, SOURCE_MAX_SIZE));
    if (bytes.failed)
        reading.unexamined = examination_name(NOT_EXAMINED_TOO_LARGE);
    evidence_init(&cause, 0);
    cause.record.target = wire_bytes(next.name);
    evidence_add_reading(&cause, &reading);
    link_note(&cause.note);
}
