/* What is written here is part of the stored format: terms and keys never change. */
#include "broker/record/index.h"

#include <inttypes.h>

#include "broker/record/grams.h"

enum {
    MAX_TERMS = 10, /* of one record, or one query */
    SLOT_BITS = 12,
    NODE_SIZE = SHA256_SIZE + 16,
};

struct terms {
    uint64_t items[MAX_TERMS];
    size_t count;
};

struct posting {
    uint64_t term;
    struct bits bits;
};

/* All that the indexes hold about a block. */
struct digest {
    struct node node;
    struct grams grams;
    uint16_t slots[1 << SLOT_BITS]; /* a hash table of places in `postings`, from 1 */
    size_t count;
    struct posting postings[BLOCK_SIZE * MAX_TERMS];
};

#define TERM_KEY(term, block) VALUE(((uint64_t[]){htobe64(term), htobe64(block)}), 16)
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

static void add_number_term(struct terms *terms, uint8_t field, uint64_t number)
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

static void record_terms(const Record *record, struct terms *terms)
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

/* A query needs the terms of the record that it describes. */
static void query_terms(const struct query *query, struct terms *terms)
{
    Portero__Trigger trigger = {
        .source = wire_bytes(query->source),
        .sha256 = {query->source_sha256 ? SHA256_SIZE : 0, (uint8_t *)query->source_sha256},
    };
    Record record = {
        .run = (char *)query->run,
        .agent = (char *)query->agent,
        .tool = wire_bytes(query->tool),
        .kind = query->kind,
        .via = query->via,
        .outcome = query->outcome,
        .ref = query->ref,
        .trigger = &trigger,
    };

    record_terms(&record, terms);
    add_number_term(terms, 'x', query->refused && !outcome_refuses(query->outcome));
}

static bool bytes_are(ProtobufCBinaryData bytes, const void *wanted, size_t length)
{
    return bytes.len == length && (length == 0 || memcmp(bytes.data, wanted, length) == 0);
}

bool name_ends_in(ProtobufCBinaryData name, ProtobufCBinaryData end)
{
    if (name.len > end.len && name.data[name.len - end.len - 1] == '/')
        name = (ProtobufCBinaryData){end.len, name.data + name.len - end.len};
    return bytes_are(name, end.data, end.len);
}

bool query_matches(const struct query *query, const Record *record)
{
    const Portero__Trigger *trigger = record->trigger;
    const char *arg = query->arg && *query->arg ? query->arg : NULL;

    return (!query->run || equal(record->run, query->run)) &&
           (!query->agent || equal(record->agent, query->agent)) &&
           (!query->tool || bytes_are(record->tool, query->tool, strlen(query->tool))) &&
           (!query->kind || record->kind == query->kind) &&
           (!query->via || record->via == query->via) &&
           (!query->outcome || record->outcome == query->outcome) &&
           (!query->refused || outcome_refuses(record->outcome)) &&
           (!query->ref || record->ref == query->ref) &&
           (!query->since_ns || record->time_ns >= query->since_ns) &&
           (!query->until_ns || record->time_ns < query->until_ns) &&
           (!query->source ||
            (trigger && name_ends_in(trigger->source, wire_bytes(query->source)))) &&
           (!query->source_sha256 ||
            (trigger && bytes_are(trigger->sha256, query->source_sha256, SHA256_SIZE))) &&
           (!arg ||
            (record->arg.len && memmem(record->arg.data, record->arg.len, arg, strlen(arg))));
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

static struct digest *digest_of(struct hash root, Record *const *records)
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

/* Turns a right child into its parent. False for a left child. */
static bool node_climb(struct txn *txn, unsigned *height, uint64_t *index, struct node *node)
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

int span_root(struct txn *txn, struct span span, struct hash *root, struct fault *fault)
{
    struct frontier frontier = {0};

    for (uint64_t at; (at = span.from + frontier.size) < span.to;) {
        unsigned height = 63 - (unsigned)__builtin_clzll(span.to - at);
        const uint8_t *leaf;
        struct node node;

        if (height >= BLOCK_HEIGHT && node_get(txn, height, at >> height, &node))
            frontier_push(&frontier, node.hash, height);
        else if (height < BLOCK_HEIGHT && txn_leaf(txn, at + 1, &leaf, &(MDB_val){0}))
            frontier_push(&frontier, hash_at(leaf), 0);
        else
            return fail(fault, "the tree has a hole at record %" PRIu64, at + 1);
    }
    *root = frontier_root(&frontier);
    return 0;
}

void index_seal(struct txn *txn, uint64_t block, struct hash root)
{
    AUTO_ARENA struct arena arena = {0};
    Record *records[BLOCK_SIZE] = {0};
    unsigned height = BLOCK_HEIGHT;

    /* A record that is missing here is for `verify` to report; new ones must still get in. */
    for (size_t i = 0; i < BLOCK_SIZE; i++) {
        const uint8_t *hash;
        MDB_val bytes;
        if (txn_leaf(txn, block * BLOCK_SIZE + i + 1, &hash, &bytes) && bytes.mv_data)
            records[i] = arena_unpack(&arena, bytes);
    }
    AUTO_FREE struct digest *digest = digest_of(root, records);
    for (const struct posting *at = digest->postings; at < digest->postings + digest->count; at++)
        txn_put(txn, TABLE_TERMS, TERM_KEY(at->term, block), VALUE(&at->bits, sizeof(at->bits)), 0);
    grams_seal(txn, block, &digest->grams);
    do
        node_put(txn, height, block, &digest->node);
    while (node_climb(txn, &height, &block, &digest->node));
}

static bool has_posting(struct txn *txn, uint64_t block, const struct posting *posting)
{
    MDB_val value;
    uint8_t missing = 0;

    if (!txn_get(txn, TABLE_TERMS, TERM_KEY(posting->term, block), &value) ||
        value.mv_size != sizeof(posting->bits))
        return false;
    for (size_t i = 0; i < sizeof(posting->bits); i++)
        missing |= posting->bits.bytes[i] & ~((const uint8_t *)value.mv_data)[i];
    return !missing;
}

bool index_covers(struct txn *txn, uint64_t block, struct hash root, Record *const *records)
{
    AUTO_FREE struct digest *digest = digest_of(root, records);
    struct node *node = &digest->node, stored;
    unsigned height = BLOCK_HEIGHT;

    for (const struct posting *at = digest->postings; at < digest->postings + digest->count; at++)
        if (!has_posting(txn, block, at))
            return false;
    if (!grams_cover(txn, block, &digest->grams))
        return false;
    do
        if (!node_get(txn, height, block, &stored) || !hash_equal(node->hash, stored.hash.bytes) ||
            stored.earliest > node->earliest || stored.latest < node->latest)
            return false;
    while (node_climb(txn, &height, &block, node));
    return true;
}

/* Each skip_ function says how many blocks, from this one on, are sure to hold no match. */

static uint64_t skip_by_term(struct txn *txn, uint64_t term, uint64_t block, bool backwards,
                             struct bits *candidates)
{
    MDB_val wanted = TERM_KEY(term, block), key = wanted, value;
    bool found = txn_seek(txn, TABLE_TERMS, MDB_SET_RANGE, &key, &value);

    if (backwards && !(found && key.mv_size == 16 && memcmp(key.mv_data, wanted.mv_data, 16) == 0))
        found = txn_seek(txn, TABLE_TERMS, found ? MDB_PREV : MDB_LAST, &key, &value);
    if (found && (key.mv_size != 16 || value.mv_size != sizeof(*candidates)))
        txn->error = MDB_CORRUPTED; /* a stray entry must not end a search in silence */
    if (!found || txn->error || number_at(key.mv_data) != term)
        return UINT64_MAX;

    uint64_t nearest = number_at((const uint8_t *)key.mv_data + 8);
    for (size_t i = 0; i < sizeof(*candidates); i++)
        candidates->bytes[i] &= ((const uint8_t *)value.mv_data)[i];
    return backwards ? block - nearest : nearest - block;
}

static uint64_t skip_by_time(struct txn *txn, const struct query *query, uint64_t block)
{
    uint64_t skip = 0;
    struct node node;

    /* Only nodes that the tree has by now: `verify` checks no others. */
    for (unsigned up = 0; ((block >> up) + 1) << up <= txn->size / BLOCK_SIZE; up++) {
        if (!node_get(txn, BLOCK_HEIGHT + up, block >> up, &node) ||
            (node.latest >= query->since_ns &&
             (!query->until_ns || node.earliest < query->until_ns)))
            break;
        uint64_t within = block - (block >> up << up);
        skip = query->newest_first ? within + 1 : ((uint64_t)1 << up) - within;
    }
    return skip;
}

bool index_next(struct txn *txn, const struct query *query, uint64_t *block, uint64_t last,
                struct bits *candidates)
{
    uint64_t open = txn->size / BLOCK_SIZE;
    bool backwards = query->newest_first;
    struct terms terms;

    query_terms(query, &terms);
    while (!txn->error) {
        uint64_t skip = 0, left = backwards ? *block - last : last - *block;

        memset(candidates, 0xff, sizeof(*candidates));
        if (*block == open)
            return true;
        for (size_t i = 0; i < terms.count && !skip; i++)
            skip = skip_by_term(txn, terms.items[i], *block, backwards, candidates);
        if (!skip && (query->since_ns || query->until_ns))
            skip = skip_by_time(txn, query, *block);
        if (!skip && query->arg)
            skip = grams_skip(txn, query->arg, *block, backwards);
        if (!skip)
            return true;
        if (!backwards && skip > open - *block)
            skip = open - *block;
        if (skip > left)
            break;
        *block = backwards ? *block - skip : *block + skip;
    }
    return false;
}
