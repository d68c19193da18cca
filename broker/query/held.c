/* It trusts what it is given: bundle_open() checks each line first. */
#include "broker/query/held.h"

#include "broker/query/search.h"

#define MAX_HELD (1024 * MIB)

struct entry {
    Record *record;
    ProtobufCBinaryData leaf;
    /* So that asking after each attempt's follow-ups does not read everything each time. */
    uint64_t last_follow_up;
};

struct held {
    struct store_status status;
    struct arena arena;
    struct entry *entries; /* by seq */
    struct blob *blobs;    /* by hash */
    size_t count, blob_count, bytes;
};

struct held *held_new(void)
{
    return xcalloc(1, sizeof(struct held));
}

void held_free(struct held **pointer)
{
    AUTO_FREE struct held *held = take_pointer(pointer);

    if (!held)
        return;
    while (held->count)
        free(held->entries[--held->count].leaf.data);
    while (held->blob_count)
        free((void *)held->blobs[--held->blob_count].bytes);
    free(held->entries);
    free(held->blobs);
    arena_free(&held->arena);
}

static void *copy(struct held *held, const void *bytes, size_t length, struct fault *fault)
{
    if ((held->bytes += length + sizeof(Record)) <= MAX_HELD)
        return memcpy(xcalloc(length + 1, 1), length ? bytes : "", length);
    fault_set(fault, 0,
              "it holds over 1 GiB, which is too much to open; export fewer runs, or less content");
    return NULL;
}

int held_add_leaf(struct held *held, const struct buf *leaf, struct fault *fault)
{
    uint8_t *bytes = copy(held, leaf->data, leaf->length, fault);

    if (bytes)
        *APPEND(held->entries, held->count) = (struct entry){
            .record = arena_unpack(&held->arena, bytes, leaf->length),
            .leaf = {leaf->length, bytes},
        };
    return bytes ? 0 : -1;
}

int held_add_blob(struct held *held, const struct blob *blob, struct fault *fault)
{
    struct blob own = *blob;

    if (!(own.bytes = copy(held, blob->bytes, blob->length, fault)))
        return -1;
    *APPEND(held->blobs, held->blob_count) = own;
    return 0;
}

static int compare_seq(const void *left, const void *right)
{
    uint64_t a = ((const struct entry *)left)->record->seq;
    uint64_t b = ((const struct entry *)right)->record->seq;
    return (a > b) - (a < b);
}

static int compare_hash(const void *left, const void *right)
{
    return memcmp(((const struct blob *)left)->sha256, ((const struct blob *)right)->sha256,
                  SHA256_SIZE);
}

/* How many records come before this seq. */
static size_t rank(const struct held *held, uint64_t seq)
{
    size_t low = 0;

    for (size_t high = held->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (held->entries[middle].record->seq < seq)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct entry *find(const struct held *held, uint64_t seq)
{
    size_t at = rank(held, seq);
    return at < held->count && held->entries[at].record->seq == seq ? &held->entries[at] : NULL;
}

void held_finish(struct held *held, const struct store_status *status)
{
    held->status = *status;
    if (held->count)
        qsort(held->entries, held->count, sizeof(*held->entries), compare_seq);
    if (held->blob_count)
        qsort(held->blobs, held->blob_count, sizeof(*held->blobs), compare_hash);
    for (size_t i = 0; i < held->count; i++) {
        const Record *record = held->entries[i].record;
        struct entry *followed = find(held, record->ref);
        if (followed)
            followed->last_follow_up = record->seq;
    }
}

const struct store_status *held_status(const struct held *held)
{
    return &held->status;
}

void held_query(const struct held *held, const struct query *query, record_visitor *visit,
                void *context)
{
    const struct entry *followed = find(held, query->ref);
    uint64_t after = followed && query->ref > query->after ? query->ref : query->after;
    uint64_t before = query->before ? query->before : UINT64_MAX;

    if (followed && followed->last_follow_up < before)
        before = followed->last_follow_up + 1;
    size_t from = after < before ? rank(held, after + 1) : held->count, to = rank(held, before);
    for (size_t step = 0; from + step < to; step++) {
        const Record *record =
            held->entries[query->newest_first ? to - 1 - step : from + step].record;
        if (query_matches(query, record) && !visit(context, record))
            return;
    }
}

bool held_leaf(const struct held *held, uint64_t seq, struct buf *out)
{
    const struct entry *entry = find(held, seq);
    return entry && buf_add(out, entry->leaf.data, entry->leaf.len);
}

bool held_blob(const struct held *held, const uint8_t *sha256, struct buf *out)
{
    struct blob wanted = {0};

    memcpy(wanted.sha256, sha256, SHA256_SIZE);
    const struct blob *blob = held->blob_count ? bsearch(&wanted, held->blobs, held->blob_count,
                                                         sizeof(wanted), compare_hash)
                                               : NULL;
    return blob && buf_add(out, blob->bytes, blob->length);
}
