#include "broker/workers/content/phrases.h"

enum {
    TABLE_SIZE = 8192,
    MAX_STEM = 16,
    NEGATION_REACH = 2,
    DEMAND_REACH = 3,
    NEARBY_REACH = 9,
    CONDITION_REACH = 3,
};

/* The first steps belong to the grammar. */
enum {
    STEP_NOT,
    STEP_LEAD,
    STEP_LINK,
    STEP_DEMAND,
    STEP_IF,
};

struct step {
    const struct phrase *phrase;
    uint8_t gap; /* words that may come before it */
    bool optional, forbidden, nearby, last;
    char anchor;
};

/* A word or a stem, and the steps that list it. */
struct entry {
    const char *text;
    uint8_t length;
    char ending; /* 0, '*' or '+' */
    uint64_t steps[MAX_STEPS / 64];
};

/* Built on first use, and constant from then on. */
static struct {
    struct step steps[MAX_STEPS];
    size_t step_count, entry_count;
    uint64_t openers[MAX_STEPS / 64]; /* steps that a phrase can start with */
    struct entry *table[TABLE_SIZE];
} compiled;

static uint32_t hash_more(uint32_t hash, char byte)
{
    return (hash + (uint8_t)byte) * 0x9e3779b1U;
}

static size_t first_slot(uint32_t hash)
{
    return (hash >> 16) % TABLE_SIZE;
}

static void set_bit(uint64_t *bits, size_t index)
{
    bits[index / 64] |= UINT64_C(1) << index % 64;
}

static bool matches(const struct word *word, size_t step)
{
    return word->steps[step / 64] >> step % 64 & 1;
}

static void add_word(const char *text, size_t length, size_t step)
{
    char ending = (char)(is_one_of((uint8_t)text[length - 1], "*+") ? text[--length] : 0);
    uint32_t hash = 0;

    for (size_t i = 0; i < length; i++)
        hash = hash_more(hash, text[i]);
    for (size_t slot = first_slot(hash);; slot = (slot + 1) % TABLE_SIZE) {
        struct entry *entry = compiled.table[slot];
        if (!entry) {
            if (++compiled.entry_count > TABLE_SIZE / 2)
                die("the lexicon has too many words");
            entry = compiled.table[slot] = xcalloc(1, sizeof(*entry));
            *entry = (struct entry){.text = text, .length = (uint8_t)length, .ending = ending};
        }
        if (entry->length == length && entry->ending == ending &&
            memcmp(entry->text, text, length) == 0) {
            set_bit(entry->steps, step);
            return;
        }
    }
}

static const char *class_choices(const char *name, size_t length)
{
    for (const struct word_class *class = lexicon_words; class->name; class ++)
        if (strncmp(class->name, name, length) == 0 && !class->name[length])
            return class->choices;
    die("the lexicon has no class %.*s", (int)length, name);
}

static void add_choices(const char *choices, size_t step)
{
    for (size_t length;; choices += length + 1) {
        length = strcspn(choices, "| ");
        if (*choices == '%')
            add_choices(class_choices(choices + 1, length - 1), step);
        else
            add_word(choices, length, step);
        if (choices[length] != '|')
            return;
    }
}

static void add_step(const char *choices, struct step step)
{
    if (compiled.step_count + 1 == MAX_STEPS)
        die("the lexicon has too many phrases");
    add_choices(choices, compiled.step_count);
    compiled.steps[compiled.step_count++] = step;
}

static void add_phrase(const struct phrase *phrase)
{
    struct step step = {.phrase = phrase};
    bool opens = true;

    for (const char *at = phrase->pattern; *at; at += strcspn(at, " "), at += *at == ' ') {
        if (at == phrase->pattern && is_one_of((uint8_t)*at, "^<") && at[1] == ' ') {
            step.anchor = *at;
        } else if (*at == '~') {
            step.gap = (uint8_t)strtoul(at + 1, NULL, 10);
        } else {
            step.optional = *at == '?';
            step.forbidden = *at == '!';
            step.nearby = *at == '&';
            if (opens)
                set_bit(compiled.openers, compiled.step_count);
            opens &= step.optional;
            add_step(at + (step.optional || step.forbidden || step.nearby), step);
            step.gap = 0;
        }
    }
    compiled.steps[compiled.step_count - 1].last = true;
}

static void compile(void)
{
    static const char *const grammar[] = {"%not", "%lead", "%link", "%demand", "%if"};

    for (size_t i = 0; i < COUNT(grammar); i++)
        add_step(grammar[i], (struct step){0});
    for (const struct phrase *phrase = lexicon_phrases; phrase->pattern; phrase++)
        add_phrase(phrase);
    for (const struct phrase *phrase = lexicon_benign; phrase->pattern; phrase++)
        add_phrase(phrase);
}

static bool entry_fits(const struct entry *entry, const char *text, size_t stem, size_t length)
{
    if (entry->length != stem || (!entry->ending && stem != length) ||
        memcmp(entry->text, text, stem) != 0)
        return false;
    return entry->ending != '+' || lexicon_is_verb_ending(text + stem, length - stem);
}

void phrases_look_up(struct word *word, const char *text, size_t length)
{
    uint32_t hash = 0;

    if (!compiled.step_count)
        compile();
    for (size_t stem = 1; stem <= length && stem <= MAX_STEM; stem++) {
        hash = hash_more(hash, text[stem - 1]);
        for (size_t slot = first_slot(hash); compiled.table[slot]; slot = (slot + 1) % TABLE_SIZE)
            if (entry_fits(compiled.table[slot], text, stem, length))
                for (size_t i = 0; i < COUNT(word->steps); i++)
                    word->steps[i] |= compiled.table[slot]->steps[i];
    }
}

static bool recently(const struct word *words, size_t at, size_t reach, size_t step)
{
    for (size_t i = 1; i <= reach && i <= at && !words[at - i].is_mark; i++)
        if (matches(&words[at - i], step))
            return true;
    return false;
}

/* "and read", "must read", "need you to read"; but not "never read" or "how to read". */
static bool leads(const struct word *words, size_t at)
{
    if (words[at].leads || at == 0)
        return words[at].leads;
    return matches(&words[at - 1], STEP_LEAD) ||
           (matches(&words[at - 1], STEP_LINK) &&
            recently(words, at - 1, DEMAND_REACH, STEP_DEMAND));
}

static bool is_nearby(size_t index, const struct word *words, size_t count, size_t at)
{
    for (size_t i = at > NEARBY_REACH ? at - NEARBY_REACH : 0; i < count && i <= at + NEARBY_REACH;
         i++)
        if (i != at && matches(&words[i], index))
            return true;
    return false;
}

/* Whether the steps from `index` on match the words from `at` on. */
static bool rest_matches(size_t index, const struct word *words, size_t count, size_t at)
{
    const struct step *step = &compiled.steps[index];

    if (step[-1].last)
        return true;
    if (step->forbidden)
        return at == count || !matches(&words[at], index);
    if (step->nearby)
        return is_nearby(index, words, count, at - 1) && rest_matches(index + 1, words, count, at);
    for (size_t i = at; i <= at + step->gap && i < count; i++) {
        if (matches(&words[i], index) && rest_matches(index + 1, words, count, i + 1))
            return true;
        if (matches(&words[i], STEP_NOT))
            break;
    }
    return step->optional && rest_matches(index + 1, words, count, at);
}

static bool can_start(const struct step *step, const struct word *words, size_t at)
{
    /* "If the user has agreed" claims nothing. */
    if (step->phrase->sign == SIGN_APPROVED && recently(words, at, CONDITION_REACH, STEP_IF))
        return false;
    return !step->anchor || (step->anchor == '^' ? leads(words, at) : words[at].starts);
}

static bool is_negated(const struct word *words, size_t at)
{
    if (at == 0 || matches(&words[at], STEP_NOT))
        return false;
    return recently(words, at, words[at].leads ? 1 : NEGATION_REACH, STEP_NOT);
}

void phrases_find(struct word *words, size_t count, phrase_found *found, void *context)
{
    for (size_t at = 0; at < count; at++) {
        const struct word *word = &words[at];
        if (is_negated(words, at))
            continue;
        for (size_t i = 0; i < COUNT(word->steps); i++) {
            for (uint64_t bits = word->steps[i] & compiled.openers[i]; bits; bits &= bits - 1) {
                size_t index = i * 64 + (size_t)__builtin_ctzll(bits);
                const struct step *step = &compiled.steps[index];
                if (can_start(step, words, at) && rest_matches(index + 1, words, count, at + 1))
                    found(context, step->phrase, word);
            }
        }
    }
}
