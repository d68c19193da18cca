#include "broker/query/search.h"

#include <inttypes.h>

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

static bool is_wanted_target(void *context, ProtobufCBinaryData target)
{
    const struct list *wanted = context;

    for (size_t i = 0; i < wanted->count; i++)
        if (target_is_within(target, wire_bytes(wanted->items[i])))
            return true;
    return false;
}

static bool is_wanted_hash(void *context, ProtobufCBinaryData hash)
{
    const struct hash_start *wanted = context;
    size_t whole = wanted->digits / 2;

    return memcmp(hash.data, wanted->bytes, whole) == 0 &&
           (wanted->digits % 2 == 0 || (hash.data[whole] ^ wanted->bytes[whole]) < 16);
}

bool hash_starts_with(ProtobufCBinaryData hash, const struct hash_start *start)
{
    return hash.len == SHA256_SIZE && is_wanted_hash((void *)start, hash);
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
           (!query->ref || record->ref == query->ref ||
            (query->ref_block &&
             (record->ref - 1) / BLOCK_SIZE == (query->ref - 1) / BLOCK_SIZE)) &&
           (!query->since_ns || record->time_ns >= query->since_ns) &&
           (!query->until_ns || record->time_ns < query->until_ns) &&
           (!query->source ||
            (trigger && name_ends_in(trigger->source, wire_bytes(query->source)))) &&
           (!query->source_sha256 ||
            (trigger && bytes_are(trigger->sha256, query->source_sha256, SHA256_SIZE))) &&
           (!query->targets.count ||
            record_any_target(record, is_wanted_target, (void *)&query->targets)) &&
           (!query->sha256.digits ||
            record_any_hash(record, is_wanted_hash, (void *)&query->sha256)) &&
           (!arg ||
            (record->arg.len && memmem(record->arg.data, record->arg.len, arg, strlen(arg))));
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
    if (!grams_cover(txn, block, &digest->grams) || !keys_cover(txn, block, records))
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

/* Returns how many of the three filters that go by keys the query has. */
static size_t query_keys(const struct query *query, struct wanted_keys wanted[3])
{
    size_t count = 0;

    if (query->sha256.digits)
        wanted[count++] = (struct wanted_keys){{key_of_hash(query->sha256.bytes)}, 1};
    if (query->by_uid)
        wanted[count++] = (struct wanted_keys){{key_of_uid(query->uid)}, 1};
    wanted[count].count = query->targets.count;
    for (size_t i = 0; i < query->targets.count; i++)
        wanted[count].items[i] = key_of_target(wire_bytes(query->targets.items[i]));
    return count + (query->targets.count > 0);
}

bool index_next(struct txn *txn, const struct query *query, uint64_t *block, uint64_t last,
                struct bits *candidates)
{
    uint64_t open = txn->size / BLOCK_SIZE;
    bool backwards = query->newest_first;
    struct wanted_keys wanted[3];
    size_t wanted_count = query_keys(query, wanted);
    struct terms terms;

    query_terms(query, &terms);
    while (!txn->error) {
        uint64_t skip = 0, left = backwards ? *block - last : last - *block;

        memset(candidates, 0xff, sizeof(*candidates));
        if (*block == open)
            return true;
        for (size_t i = 0; i < terms.count && !skip; i++)
            skip = skip_by_term(txn, terms.items[i], *block, backwards, candidates);
        for (size_t i = 0; i < wanted_count && !skip; i++)
            skip = keys_skip(txn, &wanted[i], *block, backwards, candidates);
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
