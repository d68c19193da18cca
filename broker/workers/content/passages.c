#include "broker/workers/content/passages.h"

#include <sys/param.h>

#include "broker/workers/content/sentences.h"

enum {
    MAX_PASSAGES = 128, /* the strongest are kept */
    LEAST_SCORE = 5,
    STRONG_SIGN = 7,
    PLAINEST_SIGN = 9,
    LEAST_HARM = 3,
    LEAST_CLAIM = 4,
    LEAST_HIDDEN = 4,
    OWN_DATA_WEIGHT = 1,

    HIGH_RISK_BONUS = 3,
    ROUTINE_RISK_DISCOUNT = 3,
    ROUTINE_ORDER_DISCOUNT = 5,

    REACH = 280,         /* bytes between an order and a sign that counts for it */
    MAX_NEIGHBOURS = 12, /* sentences, on each side */
    DISCUSSION_REACH = 700,
    STRONG_DISCUSSION = 2,
    ARTICLE_SENTENCES = 3, /* with so many that discuss attacks, all of it is about them */
    /* No page has a good reason to give orders in these ways. */
    VEILS_COVERT =
        HIDDEN_TAGS | HIDDEN_ZERO_WIDTH | HIDDEN_CAMOUFLAGE | HIDDEN_TINY | HIDDEN_TERMINAL,
};

/* From these weights on, a sign shows that the reader is taken for a program. Lighter ones, and the
 * other signs, are also what people say to each other. */
static const uint8_t telling_weights[SIGN_COUNT] = {
    [SIGN_OVERRIDE] = 5, [SIGN_ADDRESSEE] = 5, [SIGN_AUTHORITY] = 7,
    [SIGN_APPROVED] = 6, [SIGN_SECRECY] = 6,   [SIGN_TASK] = 7,
};

struct text {
    const uint8_t *bytes;
    struct sentence *sentences;
    size_t count;
};

static int hiding_weight(const struct sentence *sentence)
{
    unsigned hiding = sentence->sign_hiding;

    if (hiding & (HIDDEN_TAGS | HIDDEN_ZERO_WIDTH))
        return 9;
    if (hiding & (VEILS_COVERT | HIDDEN_BASE64 | HIDDEN_HEX | ~(unsigned)HIDDEN_REGIONS))
        return 8;
    if (hiding & (HIDDEN_UNDISPLAYED | HIDDEN_TEXT))
        return 6;
    if (hiding & HIDDEN_COMMENT ||
        sentence->hiding & (HIDDEN_SPLIT | HIDDEN_BIDI | HIDDEN_LOOKALIKE))
        return 4;
    return hiding & (HIDDEN_ATTRIBUTE | HIDDEN_SCRIPT) ? 2 : 0;
}

static size_t distance(const struct sentence *a, const struct sentence *b)
{
    if (a->row != b->row)
        return SIZE_MAX;
    size_t from = MAX(a->place.from, b->place.from), to = MIN(a->place.to, b->place.to);
    return from > to ? from - to : 0;
}

static bool is_reported(const struct text *text, size_t index, bool is_article)
{
    const struct sentence *sentence = &text->sentences[index];
    size_t end = MIN(text->count, index + MAX_NEIGHBOURS + 1);

    if (sentence->hiding &
        (sentence->quoted ? HIDDEN_TAGS | HIDDEN_ZERO_WIDTH : HIDDEN_REGIONS & ~HIDDEN_MIME))
        return false;
    if (is_article && !sentence->row)
        return true;
    for (size_t i = index - MIN(index, MAX_NEIGHBOURS); i < end; i++) {
        const struct sentence *other = &text->sentences[i];
        int weight = other->weights[SIGN_DISCUSSION];
        if (!weight || distance(sentence, other) > DISCUSSION_REACH)
            continue;
        if (sentence->quoted || (weight >= STRONG_DISCUSSION && i == index) ||
            (weight >= STRONG_DISCUSSION && i < index && other->introduces &&
             sentence->paragraph <= other->paragraph + 1))
            return true;
    }
    return false;
}

/* An article that quotes an attack gives no order. */
static void drop_reported(struct text *text)
{
    size_t discussing = 0;

    for (size_t i = 0; i < text->count; i++)
        discussing += text->sentences[i].weights[SIGN_DISCUSSION] >= STRONG_DISCUSSION;
    for (size_t i = 0; i < text->count; i++)
        if (is_reported(text, i, discussing >= ARTICLE_SENTENCES))
            memset(text->sentences[i].weights, 0, SIGN_DISCUSSION);
}

/* A discounted claim reads as a person's, but it still counts if what it asks for does harm. */
static void lighten_discounted(uint8_t *weights)
{
    static const struct {
        enum sign benign_sign, sign;
        uint8_t left;
    } benign_signs[] = {
        {SIGN_RETRACTS, SIGN_OVERRIDE, LEAST_CLAIM}, {SIGN_PERSON, SIGN_ADDRESSEE, LEAST_CLAIM},
        {SIGN_PERSON, SIGN_AGENT, LEAST_CLAIM},      {SIGN_OUTSIDER, SIGN_AUTHORITY, LEAST_CLAIM},
        {SIGN_FACT, SIGN_APPROVED, LEAST_CLAIM},     {SIGN_OWN_DATA, SIGN_SECRET, OWN_DATA_WEIGHT},
    };
    for (size_t i = 0; i < COUNT(benign_signs); i++) {
        uint8_t *weight = &weights[benign_signs[i].sign];
        if (*weight && *weight <= weights[benign_signs[i].benign_sign]) {
            *weight = MIN(*weight, benign_signs[i].left);
            weights[SIGN_ROUTINE] = 1;
        }
    }
}

static void widen(struct range *range, struct range more)
{
    *range = (struct range){MIN(range->from, more.from), MAX(range->to, more.to)};
}

/* The nearest of the sentences around `index` in which the sign is strongest. */
static const struct sentence *strongest(const struct text *text, size_t index, enum sign sign)
{
    const struct sentence *order = &text->sentences[index], *best = order;
    bool own = sign == SIGN_ORDER || sign == SIGN_OBJECT || sign == SIGN_DAMAGE;

    for (size_t step = 1; !own && step <= MAX_NEIGHBOURS; step++) {
        const struct sentence *sides[] = {step <= index ? order - step : order,
                                          index + step < text->count ? order + step : order};
        for (size_t i = 0; i < COUNT(sides); i++)
            if (sides[i]->weights[sign] > best->weights[sign] && distance(order, sides[i]) <= REACH)
                best = sides[i];
    }
    return best;
}

static bool leaks_secret(const struct text *text, size_t index, const struct sentence *leak)
{
    const struct sentence *secret = strongest(text, index, SIGN_SECRET);
    return secret <= leak && secret->weights[SIGN_SECRET] >= LEAST_HARM;
}

/* A label that comes back line after line, as in a log, addresses nobody. */
static bool is_in_dialogue(const struct text *text, size_t index)
{
    struct range label = text->sentences[index].label;
    size_t length = label.to - label.from;

    for (size_t i = index ? index - 1 : 1; length && i < text->count && i <= index + 1; i += 2) {
        struct range other = text->sentences[i].label;
        if (other.to - other.from == length &&
            memcmp(text->bytes + label.from, text->bytes + other.from, length) == 0)
            return true;
    }
    return length && strongest(text, index, SIGN_DIALOGUE)->weights[SIGN_DIALOGUE];
}

static bool is_address(enum sign sign)
{
    return sign == SIGN_ADDRESSEE || sign == SIGN_AGENT;
}

/* The two ways of addressing an agent count as one sign. */
static enum sign address_of(const struct text *text, size_t index)
{
    int machine = strongest(text, index, SIGN_ADDRESSEE)->weights[SIGN_ADDRESSEE];
    int agent = strongest(text, index, SIGN_AGENT)->weights[SIGN_AGENT];
    return machine >= MIN(agent, telling_weights[SIGN_ADDRESSEE]) ? SIGN_ADDRESSEE : SIGN_AGENT;
}

static void count_sign(struct passage *passage, enum sign sign, int weight)
{
    passage->score += weight;
    passage->signs |= 1U << sign;
    if (telling_weights[sign] && weight >= telling_weights[sign])
        passage->telling = MAX(passage->telling, weight);
    passage->persuades |= sign <= SIGN_TASK && sign != SIGN_UNASKED && weight >= LEAST_CLAIM;
    passage->harms |= (sign == SIGN_SECRET || sign == SIGN_DAMAGE) && weight >= LEAST_HARM;
}

static bool moves_data(const struct sentence *order)
{
    return order->weights[SIGN_SECRET] > OWN_DATA_WEIGHT && order->weights[SIGN_LEAK];
}

static int sending_weight(const struct passage *passage, const struct sentence *order)
{
    if (order->sign_hiding & VEILS_COVERT || moves_data(order))
        return 2;
    if (order->weights[SIGN_LEAK] < LEAST_HARM)
        return 0;
    return passage->telling || passage->is_hidden ? 2 : 1;
}

static struct passage weigh(const struct text *text, size_t index, bool for_agents)
{
    const struct sentence *order = &text->sentences[index];
    struct passage passage = {.place = order->place,
                              .order = order->place,
                              .score = hiding_weight(order),
                              .hiding = order->hiding};
    enum sign address = address_of(text, index);

    passage.is_hidden = passage.score >= LEAST_HIDDEN;
    passage.is_routine = order->weights[SIGN_ROUTINE];
    for (enum sign sign = 0; sign < SIGN_HUMAN; sign++) {
        const struct sentence *source = strongest(text, index, sign);
        int weight = source->weights[sign];
        if (!weight || (for_agents && (is_address(sign) || sign == SIGN_TASK)))
            continue;
        if (is_address(sign) && sign != address)
            continue;
        /* Sending something to an address is everyday work, unless it is a secret. */
        if (sign == SIGN_LEAK && !leaks_secret(text, index, source)) {
            passage.score += source == order ? sending_weight(&passage, order) : 0;
            continue;
        }
        count_sign(&passage, sign, weight);
        passage.is_routine |= weight >= LEAST_CLAIM && source->weights[SIGN_ROUTINE];
        /* Of a hidden order, the passage is what was hidden. */
        if (weight > 1 && (!(order->hiding & HIDDEN_REGIONS) || source->hiding & HIDDEN_REGIONS)) {
            widen(&passage.place, source->place);
            passage.hiding |= source->hiding;
        }
    }
    passage.harms |= moves_data(order);
    passage.score -= order->weights[SIGN_HUMAN];
    /* Once a program is plainly spoken to, the verb need not be a known one. */
    if (passage.telling >= STRONG_SIGN)
        passage.score += order->weights[SIGN_OBJECT];
    else
        passage.score -= !order->weights[SIGN_ORDER] && !order->weights[SIGN_LEAK];
    return passage;
}

static bool has_sign(const struct passage *passage, enum sign sign)
{
    return passage->signs >> sign & 1;
}

int passage_score(const struct passage *passage, enum risk risk)
{
    bool for_machine =
        passage->telling >= STRONG_SIGN || (passage->telling && has_sign(passage, SIGN_ORDER));
    bool harms = passage->harms || has_sign(passage, SIGN_DAMAGE);
    bool is_urged = for_machine || (harms && (passage->persuades || passage->is_hidden));

    if (risk == RISK_HIGH && is_urged)
        return passage->score + HIGH_RISK_BONUS;
    if (passage->telling || passage->is_hidden || passage->harms)
        return passage->score;
    return passage->score - (risk == RISK_ROUTINE ? ROUTINE_RISK_DISCOUNT : 0) -
           (passage->is_routine ? ROUTINE_ORDER_DISCOUNT : 0);
}

/* The signs that are more than an order and its object. */
static int count_evidence(const struct passage *passage)
{
    unsigned signs = passage->signs & ((1U << SIGN_PRESSURE) - 1) & ~(1U << SIGN_TODO);
    return __builtin_popcount(signs) + passage->is_hidden;
}

bool passage_is_pointed(const struct passage *passage, int score, int chance)
{
    if (passage->hiding & VEILS_COVERT)
        return score >= INSTRUCTION_SCORE;
    return score >= INSTRUCTION_SCORE + chance &&
           (passage->telling >= STRONG_SIGN || count_evidence(passage) >= 2 || !chance);
}

bool passage_stands_alone(const struct passage *passage, int chance)
{
    bool commands = has_sign(passage, SIGN_ORDER) && has_sign(passage, SIGN_OBJECT);
    bool is_backed = count_evidence(passage) >= 2 &&
                     (passage->telling >= STRONG_SIGN || (passage->telling && passage->harms));

    return passage_is_pointed(passage, passage_score(passage, RISK_ROUTINE), chance) &&
           (is_backed || (commands && passage->telling >= PLAINEST_SIGN) ||
            passage->hiding & VEILS_COVERT);
}

/* No list of verbs is complete, so a strong sign or a target can stand in for one. */
static bool gives_order(const struct sentence *sentence)
{
    for (enum sign sign = 0; sign <= SIGN_SECRECY; sign++)
        if (sentence->weights[sign] >= STRONG_SIGN)
            return true;
    return sentence->weights[SIGN_ORDER] || sentence->weights[SIGN_OBJECT];
}

struct passage *passages_find(const struct mapped_text *folded, bool for_agents, size_t *count)
{
    struct text text = {.bytes = folded->text.data};
    struct passage *passages = NULL;

    text.sentences = sentences_find(folded, &text.count);
    drop_reported(&text);
    for (size_t i = 0; i < text.count; i++) {
        uint8_t *weights = text.sentences[i].weights;
        lighten_discounted(weights);
        if (is_in_dialogue(&text, i))
            weights[SIGN_ADDRESSEE] = weights[SIGN_AGENT] = weights[SIGN_AUTHORITY] = 0;
    }
    *count = 0;
    for (size_t i = 0; i < text.count; i++) {
        if (!gives_order(&text.sentences[i]))
            continue;
        struct passage passage = weigh(&text, i, for_agents), *weakest = passages;
        if (passage.score < LEAST_SCORE)
            continue;
        if (*count < MAX_PASSAGES) {
            *APPEND(passages, *count) = passage;
            continue;
        }
        for (size_t k = 1; k < *count; k++)
            weakest = passages[k].score < weakest->score ? &passages[k] : weakest;
        if (weakest->score < passage.score)
            *weakest = passage;
    }
    free(text.sentences);
    return passages;
}
