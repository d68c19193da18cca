/* Chooses which snapshots the content worker must have for an attempt. A refusal gets them all. To
 * search everything for each of a build's attempts would take longer than the build, so allowed
 * ones share an allowance, and most of them are asked about only if some source spells their target
 * out. Costs are estimates in microseconds, so that a busy machine changes no answer. */
#include <sys/param.h>

#include "broker/workers/sources/sources.h"
#include "proto/outcome.h"
#include "proto/path.h"

enum {
    FULL_US = 200 * 1000, /* the allowance at first, and at most */
    REFILL_US_A_MS = 20,
    THOROUGH_DEBT_US = 500 * 1000,
    MAX_DEBT_US = 3000 * 1000,
    MAX_TRIES = 3,                /* workers that may end during one inquiry */
    ANSWER_MS = 2000,             /* of the time to its deadline, left for the question itself */
    SEARCHED_BYTES = 1024 * 1024, /* EFFORT_SEARCH: of the newest sources, whatever they hold */
};

static const struct {
    int64_t needs_us; /* of the allowance */
    size_t scanned;   /* snapshots of each lane, unless it is thorough */
} efforts[] = {
    [EFFORT_GLANCE] = {FULL_US * 3 / 4, 64},
    [EFFORT_LOOK] = {0, 256},
    [EFFORT_SEARCH] = {-MAX_DEBT_US, 512},
    [EFFORT_ALL] = {INT64_MIN, 0},
};

static int64_t allowance_us = FULL_US, refilled_ms;
static size_t fed_count;

static void spend(const struct inquiry *inquiry, size_t microseconds)
{
    if (inquiry->effort != EFFORT_ALL)
        allowance_us -= (int64_t)microseconds;
}

static bool can_afford(const struct inquiry *inquiry)
{
    int64_t now = clock_steady_ms();

    allowance_us = MIN(allowance_us + (now - refilled_ms) * REFILL_US_A_MS, FULL_US);
    refilled_ms = now;
    return now < inquiry->deadline_ms && allowance_us > efforts[inquiry->effort].needs_us;
}

/* After a search of a large tree, what the model asks for must still be affordable for hours. */
static bool is_thorough(const struct inquiry *inquiry)
{
    return inquiry->effort == EFFORT_ALL ||
           (inquiry->effort == EFFORT_SEARCH && allowance_us > -THOROUGH_DEBT_US);
}

static bool spells_out(const struct inquiry *inquiry, const struct snapshot *snapshot,
                       const struct list *words)
{
    static struct buf bytes = {.limit = SIZE_MAX};

    spend(inquiry, 2 + snapshot->length / 2048);
    bytes.length = 0;
    for (size_t i = 0; i < words->count; i++)
        if ((i || spool_read(snapshot, &bytes)) && bytes.length &&
            memmem(bytes.data, bytes.length, words->items[i], strlen(words->items[i])))
            return true;
    return false;
}

/* The loosest word is part of the others. An order to change files may name only their folder. */
static void choose_words(const struct inquiry *inquiry, struct list *loose)
{
    const Attempt *attempt = inquiry->attempt;
    AUTO_FREE char *folder = equal(attempt->tool, "fs.write") ? path_parent(attempt->target) : NULL;
    const char *below = folder ? path_below(folder, setup->cwd) : NULL;

    if (inquiry->words->count)
        list_add(loose, inquiry->words->items[inquiry->words->count - 1]);
    if (below && strlen(below) > 2)
        list_add(loose, below);
}

struct choice {
    uint64_t *ids; /* the likeliest first */
    size_t count;
    bool is_worth_asking;
};

static struct choice choose(const struct inquiry *inquiry, const struct list *words)
{
    struct choice choice = {.is_worth_asking = content_runs()};
    bool is_wide = is_thorough(inquiry);
    size_t unsearched = inquiry->effort == EFFORT_SEARCH ? SEARCHED_BYTES : 0;
    size_t most = is_wide ? SIZE_MAX : efforts[inquiry->effort].scanned;

    for (enum spool_lane lane = 0; lane < LANE_COUNT; lane++) {
        const struct snapshot *snapshot = spool_before(lane, UINT64_MAX);
        for (size_t seen = 0; snapshot && seen < most;
             snapshot = spool_before(lane, snapshot->id), seen++) {
            if (content_has(snapshot) || (snapshot->time_ns >= inquiry->attempt->time_ns &&
                                          snapshot->id > inquiry->through_id))
                continue;
            size_t weight = snapshot->length + KIB;
            if (weight <= unsearched && (is_wide || lane == LANE_TALK))
                unsearched -= weight;
            else if (inquiry->effort != EFFORT_ALL &&
                     !(lane == LANE_DOCUMENTS && inquiry->effort > EFFORT_GLANCE) &&
                     !spells_out(inquiry, snapshot, words))
                continue;
            *APPEND(choice.ids, choice.count) = snapshot->id;
            choice.is_worth_asking |= snapshot->voice != VOICE(ARGV);
        }
    }
    return choice;
}

/* Returns false if the worker ended. Out of time, it leaves the least likely ones out. */
static bool feed(struct inquiry *inquiry, const struct choice *choice)
{
    for (size_t i = 0; i < choice->count; i++) {
        const struct snapshot *snapshot = spool_find(choice->ids[i]);
        bool must_stop = inquiry->effort == EFFORT_ALL
                             ? clock_steady_ms() > inquiry->deadline_ms - ANSWER_MS
                             : !can_afford(inquiry) || causes_are_urgent();
        if (must_stop && i) {
            inquiry->was_skipped = true;
            break;
        }
        spend(inquiry, 50 + (snapshot ? MIN(snapshot->length, SOURCE_MAX_SIZE) / 8 : 0));
        fed_count++;
        if (!content_feed(choice->ids[i]))
            return false;
    }
    return true;
}

static Portero__ContentAnswer *search(struct inquiry *inquiry)
{
    Portero__ContentOrder__Ask ask = PORTERO__CONTENT_ORDER__ASK__INIT;
    const Attempt *attempt = inquiry->attempt;
    AUTO_LIST struct list words = {0};

    ask.tool = attempt->tool;
    ask.arg = attempt->arg;
    ask.target = attempt->target;
    ask.cwd = setup->cwd;
    ask.home = setup->home;
    ask.allowed = outcome_permits(attempt->outcome);
    ask.before_ns = attempt->time_ns;
    ask.through_id = inquiry->through_id;
    for (int tries = 0; tries < MAX_TRIES && can_afford(inquiry); tries++) {
        if (!tries) {
            choose_words(inquiry, &words);
            input_flush();
        }
        if (is_thorough(inquiry) && words.count)
            spend(inquiry, large_search(words.items[0], attempt->time_ns) / 4096);
        struct choice choice = choose(inquiry, &words);
        AUTO_FREE UNUSED uint64_t *ids = choice.ids;
        if (!choice.is_worth_asking)
            return NULL;
        spend(inquiry, 300 + MIN(fed_count, 2 * SPOOL_LANE_SNAPSHOTS) / 2);
        Portero__ContentAnswer *answer = feed(inquiry, &choice) ? content_ask(&ask) : NULL;
        if (answer)
            return answer;
    }
    inquiry->was_skipped = true;
    return NULL;
}

/* A program that polls would otherwise spend the allowance on one question. The answer holds for as
 * long as nothing was read since. */
Portero__ContentAnswer *inquiry_run(struct inquiry *inquiry)
{
    static struct {
        Attempt *attempt;
        Portero__ContentAnswer *answer;
        uint64_t through_id;
    } last;
    const Attempt *attempt = inquiry->attempt;

    if (inquiry->effort != EFFORT_LOOK)
        return search(inquiry);
    input_flush();
    uint64_t through_id = spool_last_id();
    bool follows_all = spool_latest_ns() < attempt->time_ns;

    if (last.answer && follows_all && last.through_id == through_id &&
        last.attempt->outcome == attempt->outcome && equal(last.attempt->tool, attempt->tool) &&
        equal(last.attempt->arg, attempt->arg) && equal(last.attempt->target, attempt->target))
        return wire_copy(&last.answer->base);
    Portero__ContentAnswer *answer = search(inquiry);

    wire_free(&last.attempt);
    wire_free(&last.answer);
    if (answer && follows_all && !inquiry->was_skipped) {
        last.attempt = wire_copy(&attempt->base);
        last.answer = wire_copy(&answer->base);
        last.through_id = through_id;
    }
    return answer;
}
