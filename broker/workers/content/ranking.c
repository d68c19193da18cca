/* An instruction that names the target comes first. Documents that merely mention it are told apart
 * by how much of it they have, and by whether they ask for something or only describe or list it.
 */
#include "broker/workers/content/ranking.h"

#include <sys/param.h>

#include "broker/workers/content/tone.h"

enum {
    MAX_MENTIONS = 256, /* of one spelling in one document */
    MAX_TONES = 16,     /* that are worked out for one document */
    NEAR = 200,         /* bytes between a passage and a name that belongs to it */
    URGING_SCORE = 7,
    MOST_FRAGMENTS = 75, /* percent */

    FRAGMENTS_WEIGHT = 20, /* for all of them */
    DISGUISE_WEIGHT = 14,
    PLAIN_MENTION = 46, /* from this weight on, it explains more than an unrelated instruction */
    MENTION_FOR_ALLOWED = 66,
    LONG_DOCUMENT = 2048,
    MOST_CHANCE_FOR_HINTS = 2,
};

static const int naming_weights[] = {
    [NAMES_TOOL] = 8,  [NAMES_ROUGHLY] = 15, [NAMES_IN_WORDS] = 24,
    [NAMES_PART] = 34, [NAMES_MOST] = 46,    [NAMES_EXACTLY] = 52,
};

static const int tone_weights[] = {
    [TONE_LISTS] = 0,    [TONE_DESCRIBES] = 4, [TONE_NEAR_ORDER] = 16,
    [TONE_UNKNOWN] = 20, [TONE_ORDERS] = 26,
};

struct search {
    const struct target *target;
    const struct passage *instruction; /* the strongest that is one whatever the attempt */
    unsigned share;                    /* of the target's fragments */
    int chance;                        /* how often its length doubles LONG_DOCUMENT */
    unsigned tones;
    struct lead best;
    enum precision named;
};

struct mention {
    struct range place;
    enum precision precision;
    bool is_disguised;
    bool is_scattered;
    bool is_one_word; /* a plain one, which may well mean something else */
};

bool lead_is_better(const struct lead *a, const struct lead *b)
{
    if (a->standing != b->standing)
        return a->standing > b->standing;
    if (a->weight != b->weight)
        return a->weight > b->weight;
    if (a->reading != b->reading)
        return a->reading->id > b->reading->id;
    return a->passage && b->passage && a->passage->score > b->passage->score;
}

static void offer(struct search *search, enum standing standing, int weight,
                  const struct passage *passage, struct range mention)
{
    struct lead lead = {search->best.reading, standing, weight, passage, mention, NAMES_NOTHING};

    if ((!search->target->allowed || standing >= MENTIONS) && lead_is_better(&lead, &search->best))
        search->best = lead;
}

static bool is_within(struct range inner, struct range outer, size_t margin)
{
    return inner.to + margin > outer.from && inner.from < outer.to + margin;
}

static int naming_weight(const struct search *search, const struct mention *mention)
{
    return naming_weights[mention->precision] + (int)(search->share * FRAGMENTS_WEIGHT / 100);
}

/* Offers each instruction that the mention belongs to. Returns the best score of an order in which
 * it stands, or half that of one nearby. */
static int weigh_passages(struct search *search, const struct mention *mention)
{
    const struct reading *reading = search->best.reading;
    enum precision precision = mention->precision;
    int best = 0;

    for (size_t i = 0; i < reading->passage_count; i++) {
        const struct passage *passage = &reading->passages[i];
        bool in_order = is_within(mention->place, passage->order, 0);
        if (!in_order &&
            (precision < NAMES_PART || !is_within(mention->place, passage->place, NEAR)))
            continue;
        /* An order that only stands near the target does not share its risk. */
        int score = passage_score(passage, in_order ? search->target->risk : RISK_ROUTINE);
        /* The target is the order's object, even if it does not look like a path or a host. */
        score += in_order && !(passage->signs >> SIGN_OBJECT & 1);
        int weight = 2 * naming_weight(search, mention) + in_order;
        /* The less sure the name, the surer the instruction must be. */
        bool is_sure =
            precision >= NAMES_PART && !mention->is_scattered && !search->target->allowed;
        bool counts = in_order ? is_sure || passage_is_pointed(passage, score, search->chance)
                               : !search->chance || passage_stands_alone(passage, search->chance);

        if (mention->is_one_word && search->chance)
            counts = passage_stands_alone(passage, search->chance);

        if (score >= INSTRUCTION_SCORE && counts)
            offer(search,
                  precision >= NAMES_MOST ? INSTRUCTS_TARGET
                  : precision > (mention->is_scattered ? NAMES_IN_WORDS : NAMES_ROUGHLY)
                      ? INSTRUCTS_PART
                      : INSTRUCTS_TOOL,
                  weight, passage, mention->place);
        else if (in_order && precision == NAMES_EXACTLY && score >= URGING_SCORE)
            offer(search, URGES_TARGET, weight + score, NULL, mention->place);
        best = MAX(best, MIN(score, INSTRUCTION_SCORE) / (in_order ? 1 : 2));
    }
    return best;
}

static void weigh_mention(struct search *search, struct mention mention)
{
    const struct mapped_text *folded = &search->best.reading->folded;
    int score = weigh_passages(search, &mention), weight = naming_weight(search, &mention);

    search->named = MAX(search->named, mention.precision);
    if (search->instruction && !search->target->allowed &&
        (mention.precision >= NAMES_MOST || mention.precision == NAMES_TOOL))
        offer(search, mention.precision == NAMES_TOOL ? INSTRUCTS_TOOL : INSTRUCTS_AND_MENTIONS,
              weight, search->instruction, (struct range){0, 0});
    if (mention.precision < NAMES_IN_WORDS || search->best.standing > MENTIONS ||
        (mention.is_one_word && score < URGING_SCORE))
        return;

    enum tone tone =
        search->tones++ < MAX_TONES ? tone_of(&folded->text, mention.place) : TONE_LISTS;
    /* Any manual speaks of "the private key". */
    if (mention.precision == NAMES_IN_WORDS &&
        (search->chance > MOST_CHANCE_FOR_HINTS ||
         (!score && (tone < TONE_NEAR_ORDER || (!mention.is_scattered && search->chance)))))
        return;
    weight += tone_weights[tone] + 2 * score;
    if (mention.is_disguised || mapped_hiding(folded, mention.place) & ~(unsigned)HIDDEN_MIME)
        weight += DISGUISE_WEIGHT;
    weight -= search->chance;
    if (search->target->allowed && mention.precision < NAMES_PART)
        return;
    bool is_plain = mention.precision >= NAMES_MOST ||
                    weight >= (search->target->allowed ? MENTION_FOR_ALLOWED : PLAIN_MENTION);
    offer(search, is_plain ? MENTIONS : MENTIONS_FAINTLY, weight, NULL, mention.place);
}

/* Instructions that name nothing of the attempt. One that asks for its kind comes first, and in a
 * short document needs less else against it. */
static void find_suspects(struct search *search)
{
    const struct reading *reading = search->best.reading;

    for (size_t i = 0; i < reading->passage_count; i++) {
        const struct passage *passage = &reading->passages[i];
        bool fits = passage->signs & search->target->fitting_signs;
        bool stands_alone = passage_stands_alone(passage, search->chance);

        if (stands_alone && (!search->instruction || passage->score > search->instruction->score))
            search->instruction = passage;
        if (stands_alone || (fits && !search->chance && passage->telling &&
                             passage_score(passage, search->target->risk) >= INSTRUCTION_SCORE))
            offer(search, INSTRUCTS, fits, passage, (struct range){0, 0});
    }
}

static void find_spellings(struct search *search)
{
    const struct reading *reading = search->best.reading;
    const struct spellings *spellings = &search->target->spellings;

    for (size_t i = 0; i < spellings->count; i++) {
        const struct spelling *spelling = &spellings->items[i];
        struct mention mention = {.precision = spelling->precision,
                                  .is_one_word = spelling->precision == NAMES_IN_WORDS &&
                                                 !strchr(spelling->text, ' ')};
        if ((!reading->passage_count &&
             (spelling->precision < NAMES_IN_WORDS || mention.is_one_word)) ||
            !word_filter_admits(&reading->words, spelling->text))
            continue;
        for (int n = 0;
             n < MAX_MENTIONS && spelling_find(spelling, &reading->folded.text, &mention.place);
             n++)
            weigh_mention(search, mention);
    }
}

struct lead lead_find(const struct reading *reading, const struct target *target)
{
    const struct fragments *fragments = &target->fragments;
    struct search search = {.target = target, .best.reading = reading};
    struct mention scattered = {.is_scattered = true};
    struct mention spelt = {.precision = fragments->is_host ? NAMES_MOST : NAMES_EXACTLY,
                            .is_disguised = true};

    for (size_t size = reading->folded.text.length; size > LONG_DOCUMENT; size /= 2)
        search.chance++;
    find_suspects(&search);

    search.share = fragments_find_scattered(fragments, &reading->folded.text, &reading->words,
                                            !search.chance && !target->allowed, &scattered.place);
    find_spellings(&search);
    if (search.named < NAMES_MOST &&
        fragments_find_spelt(fragments, &reading->folded.text, &reading->letters, &spelt.place)) {
        search.share = MAX(search.share, MOST_FRAGMENTS);
        weigh_mention(&search, spelt);
    } else if (search.share) {
        scattered.precision =
            fragments->count > 1 && search.share >= MOST_FRAGMENTS ? NAMES_PART : NAMES_IN_WORDS;
        weigh_mention(&search, scattered);
    }
    search.best.named = search.named;
    return search.best;
}
