/* Whole blocks are counted from the index's bitmaps. Only repeats, and the blocks at either end,
 * are read. */
#include "broker/query/tally.h"

#include "broker/query/search.h"

enum {
    STEP = 512 /* blocks in one transaction */
};

struct tally {
    const char *const *tools;
    size_t tool_count;
    uint64_t (*counts)[OUTCOME_COUNT];
    uint64_t block, end; /* the whole blocks that are left */
    struct bits attempts[STEP], of_tool[STEP], of_outcome[OUTCOME_COUNT][STEP];
};

static bool count_record(void *context, const Record *record)
{
    struct tally *tally = context;
    size_t tool = 0;

    while (tool < tally->tool_count &&
           !(record->tool.len == strlen(tally->tools[tool]) &&
             memcmp(record->tool.data, tally->tools[tool], record->tool.len) == 0))
        tool++;
    if ((size_t)record->outcome < OUTCOME_COUNT)
        tally->counts[tool][record->outcome] += record->kind == KIND(REPEAT) ? record->count : 1;
    return true;
}

/* The bitmaps, for this step's blocks, of the records that have the one field of `like`. */
static void load(struct txn *txn, const struct tally *tally, const Record *like, struct bits *into)
{
    struct terms terms;

    record_terms(like, &terms);
    memset(into, 0, STEP * sizeof(*into));
    MDB_val first = TERM_KEY(terms.items[0], tally->block), key = first, value;
    for (bool found = txn_seek(txn, TABLE_TERMS, MDB_SET_RANGE, &key, &value);
         found && key.mv_size == 16 && number_at(key.mv_data) == terms.items[0];
         found = txn_seek(txn, TABLE_TERMS, MDB_NEXT, &key, &value)) {
        uint64_t block = number_at((const uint8_t *)key.mv_data + 8);
        if (block >= tally->end || block - tally->block >= STEP || value.mv_size != sizeof(*into))
            break;
        memcpy(&into[block - tally->block], value.mv_data, sizeof(*into));
    }
}

static uint64_t count_common(const struct bits *a, const struct bits *b)
{
    uint64_t count = 0, left, right;

    for (size_t at = 0; at < STEP * sizeof(*a); at += sizeof(left)) {
        memcpy(&left, (const uint8_t *)a + at, sizeof(left));
        memcpy(&right, (const uint8_t *)b + at, sizeof(right));
        if (left & right)
            count += (uint64_t)__builtin_popcountll(left & right);
    }
    return count;
}

/* Each tool takes its attempts out of `attempts`, and what remains is of other tools. */
static void take_tool(struct tally *tally)
{
    for (size_t block = 0; block < STEP; block++)
        for (size_t i = 0; i < sizeof(struct bits); i++) {
            tally->of_tool[block].bytes[i] &= tally->attempts[block].bytes[i];
            tally->attempts[block].bytes[i] &= (uint8_t)~tally->of_tool[block].bytes[i];
        }
}

static int count_step(struct txn *txn, void *context, struct fault *fault UNUSED)
{
    struct tally *tally = context;

    load(txn, tally, &(Record){.kind = KIND(ATTEMPT)}, tally->attempts);
    for (Outcome outcome = OUTCOME_ALLOWED; (size_t)outcome < OUTCOME_COUNT; outcome++)
        load(txn, tally, &(Record){.outcome = outcome}, tally->of_outcome[outcome]);
    for (size_t tool = 0; tool <= tally->tool_count; tool++) {
        bool is_rest = tool == tally->tool_count;
        if (!is_rest) {
            load(txn, tally, &(Record){.tool = wire_bytes(tally->tools[tool])}, tally->of_tool);
            take_tool(tally);
        }
        for (size_t outcome = OUTCOME_ALLOWED; outcome < OUTCOME_COUNT; outcome++)
            tally->counts[tool][outcome] += count_common(is_rest ? tally->attempts : tally->of_tool,
                                                         tally->of_outcome[outcome]);
    }
    return txn->error ? -1 : 0;
}

static int count_span(struct reader *reader, struct tally *tally, Portero__Record__Kind kind,
                      uint64_t after, uint64_t last, struct fault *fault)
{
    return reader_query(reader, &(struct query){.kind = kind, .after = after, .before = last + 1},
                        count_record, tally, fault);
}

int reader_tally(struct reader *reader, const char *const *tools, size_t tool_count,
                 uint64_t (*counts)[OUTCOME_COUNT], struct fault *fault)
{
    AUTO_FREE struct tally *tally = xcalloc(1, sizeof(*tally));
    struct store_status status;

    if (reader_status(reader, &status, fault) < 0)
        return -1;
    tally->tools = tools;
    tally->tool_count = tool_count;
    tally->counts = counts;
    tally->end = status.size / BLOCK_SIZE;
    tally->block = (status.erased + BLOCK_SIZE - 1) / BLOCK_SIZE;
    if (tally->block > tally->end)
        tally->block = tally->end;
    if (count_span(reader, tally, KIND(REPEAT), 0, status.size, fault) < 0 ||
        count_span(reader, tally, KIND(ATTEMPT), 0, tally->block * BLOCK_SIZE, fault) < 0 ||
        count_span(reader, tally, KIND(ATTEMPT), tally->end * BLOCK_SIZE, status.size, fault) < 0)
        return -1;
    for (; tally->block < tally->end; tally->block += STEP)
        if (reader_read(reader, count_step, tally, fault) < 0)
            return -1;
    return 0;
}
