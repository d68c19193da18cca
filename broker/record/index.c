/* What is written here is part of the stored format: terms and keys never change. */
#include "broker/record/index.h"

#include "proto/outcome.h"
#include "proto/wire.h"

enum {
    NODE_SIZE = SHA256_SIZE + 16
};

#define NODE_KEY(height, index) NUMBER_KEY((uint64_t)(height) << 56 | (index))

/* FNV-1a. A collision costs a look at a record, and no more. */
static void add_term(struct terms *terms, uint8_t field, ProtobufCBinaryData value)
{
    const uint64_t prime = 0x100000001b3;
    uint64_t term = (0xcbf29ce484222325 ^ field) * prime;

    for (size_t i = 0; i < value.len; i++)
        term = (term ^ value.data[i]) * prime;
    if (value.len)
        terms->items[terms->count++] = term;
}

void add_number_term(struct terms *terms, uint8_t field, uint64_t number)
{
    if (number)
        add_term(terms, field, (ProtobufCBinaryData){8, NUMBER_KEY(number).mv_data});
}

static ProtobufCBinaryData last_segment(ProtobufCBinaryData name)
{
    size_t from = name.len ? name.len - 1 : 0; /* a last slash stays with its segment */

    while (from > 0 && name.data[from - 1] != '/')
        from--;
    return from ? (ProtobufCBinaryData){name.len - from, name.data + from} : name;
}

void record_terms(const Record *record, struct terms *terms)
{
    terms->count = 0;
    add_term(terms, 'r', wire_bytes(record->run));
    add_term(terms, 'a', wire_bytes(record->agent));
    add_term(terms, 't', record->tool);
    add_number_term(terms, 'k', record->kind);
    add_number_term(terms, 'v', record->via);
    add_number_term(terms, 'o', record->outcome);
    add_number_term(terms, 'x', outcome_refuses(record->outcome));
    add_number_term(terms, 'f', (record->ref + BLOCK_SIZE - 1) / BLOCK_SIZE);
    if (record->trigger) {
        add_term(terms, 's', last_segment(record->trigger->source));
        add_term(terms, 'h', record->trigger->sha256);
    }
}

static struct posting *posting_of(struct digest *digest, uint64_t term)
{
    size_t slot = (term * 0x9e3779b97f4a7c15) >> (64 - SLOT_BITS);

    while (digest->slots[slot] && digest->postings[digest->slots[slot] - 1].term != term)
        slot = (slot + 1) % COUNT(digest->slots);
    if (!digest->slots[slot]) {
        digest->postings[digest->count++] = (struct posting){.term = term};
        digest->slots[slot] = (uint16_t)digest->count;
    }
    return &digest->postings[digest->slots[slot] - 1];
}

static void widen(struct node *node, int64_t earliest, int64_t latest)
{
    node->earliest = earliest < node->earliest ? earliest : node->earliest;
    node->latest = latest > node->latest ? latest : node->latest;
}

struct digest *digest_of(struct hash root, Record *const *records)
{
    struct digest *digest = xreallocarray(NULL, 1, sizeof(*digest));
    struct terms terms;

    memset(digest, 0, offsetof(struct digest, postings));
    digest->node = (struct node){root, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < BLOCK_SIZE; i++) {
        const Record *record = records[i];
        if (!record)
            continue;
        record_terms(record, &terms);
        for (size_t at = 0; at < terms.count; at++)
            bit_set(posting_of(digest, terms.items[at])->bits.bytes, i);
        grams_add(&digest->grams, record->arg);
        widen(&digest->node, record->time_ns, record->time_ns);
    }
    return digest;
}

bool node_get(struct txn *txn, unsigned height, uint64_t index, struct node *node)
{
    MDB_val value;

    if (!txn_get(txn, TABLE_NODES, NODE_KEY(height, index), &value) || value.mv_size != NODE_SIZE)
        return false;
    const uint8_t *bytes = value.mv_data;
    *node = (struct node){hash_at(bytes), (int64_t)number_at(bytes + SHA256_SIZE),
                          (int64_t)number_at(bytes + SHA256_SIZE + 8)};
    return true;
}

static void node_put(struct txn *txn, unsigned height, uint64_t index, const struct node *node)
{
    uint8_t *room = txn_reserve(txn, TABLE_NODES, NODE_KEY(height, index), NODE_SIZE, 0);

    if (room) {
        memcpy(room, node->hash.bytes, SHA256_SIZE);
        number_put(room + SHA256_SIZE, (uint64_t)node->earliest);
        number_put(room + SHA256_SIZE + 8, (uint64_t)node->latest);
    }
}

bool node_climb(struct txn *txn, unsigned *height, uint64_t *index, struct node *node)
{
    struct node left;

    if (!(*index & 1))
        return false;
    if (!node_get(txn, *height, *index - 1, &left)) {
        txn->error = txn->error ? txn->error : MDB_CORRUPTED;
        return false;
    }
    node->hash = tree_parent(left.hash, node->hash);
    widen(node, left.earliest, left.latest);
    ++*height;
    *index >>= 1;
    return true;
}

void index_seal(struct txn *txn, uint64_t block, struct hash root, Record *const *last,
                size_t count)
{
    AUTO_ARENA struct arena arena = {0};
    Record *records[BLOCK_SIZE] = {0};
    unsigned height = BLOCK_HEIGHT;

    /* A record that is missing here is for `verify` to report; new ones must still get in. */
    for (size_t i = 0; i < BLOCK_SIZE; i++) {
        const uint8_t *hash;
        MDB_val bytes;
        if (i + count >= BLOCK_SIZE)
            records[i] = last[i + count - BLOCK_SIZE];
        else if (txn_leaf(txn, block * BLOCK_SIZE + i + 1, &hash, &bytes) && bytes.mv_data)
            records[i] = arena_unpack(&arena, bytes.mv_data, bytes.mv_size);
    }
    AUTO_FREE struct digest *digest = digest_of(root, records);
    for (const struct posting *at = digest->postings; at < digest->postings + digest->count; at++)
        txn_put(txn, TABLE_TERMS, TERM_KEY(at->term, block), VALUE(&at->bits, sizeof(at->bits)), 0);
    grams_seal(txn, block, &digest->grams);
    keys_seal(txn, block, records);
    do
        node_put(txn, height, block, &digest->node);
    while (node_climb(txn, &height, &block, &digest->node));
}
