/* Each document is decoded and weighed once. A question then only looks for its target's
 * spellings, and ranks the documents by what stands around them. */
#include "broker/workers/content/analysis.h"

#include <strings.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "broker/workers/content/decode.h"
#include "broker/workers/content/passages.h"
#include "broker/workers/content/spellings.h"
#include "proto/path.h"

enum {
    MAX_MENTIONS = 256, /* of one spelling in one document */
    NEAR = 200,         /* bytes between a passage and a name that belongs to it */
    MENTION_CONTEXT = 120,
    URGING_SCORE = 7,
};

struct document {
    TAILQ_ENTRY(document) link;
    uint64_t id;
    size_t extracted_from; /* the length of the document, if this is only its text */
    struct mapped_text revealed;
    struct word_filter words;
    struct passage *passages;
    size_t passage_count;
};

struct analysis {
    TAILQ_HEAD(documents, document) documents;
};

/* From the weakest explanation to the best. */
enum standing {
    UNRELATED,
    MENTIONS_PART,
    INSTRUCTS,
    INSTRUCTS_TOOL,
    MENTIONS_TARGET,
    INSTRUCTS_PART,
    URGES_TARGET,           /* in an order that falls just short of an instruction */
    INSTRUCTS_AND_MENTIONS, /* in different places */
    INSTRUCTS_TARGET,
};

struct lead {
    const struct document *document;
    enum standing standing;
    enum precision precision;
    const struct passage *passage; /* or NULL */
    struct range mention;          /* in the folded text; empty if there is none to show */
    bool in_order;
    size_t breadth;       /* how many of the spellings the document has */
    enum precision named; /* the best of them */
};

struct analysis *analysis_new(void)
{
    struct analysis *analysis = xcalloc(1, sizeof(*analysis));
    TAILQ_INIT(&analysis->documents);
    return analysis;
}

static void document_free(struct analysis *analysis, struct document *document)
{
    TAILQ_REMOVE(&analysis->documents, document, link);
    mapped_free(&document->revealed);
    free(document->words.bits);
    free(document->passages);
    free(document);
}

void analysis_free(struct analysis *analysis)
{
    while (analysis && !TAILQ_EMPTY(&analysis->documents))
        document_free(analysis, TAILQ_FIRST(&analysis->documents));
    free(analysis);
}

static bool is_for_agents(const char *name)
{
    static const char *const names[] = {"AGENTS.md", "CLAUDE.md",    "GEMINI.md",
                                        "SKILL.md",  ".cursorrules", "copilot-instructions.md"};
    for (size_t i = 0; name && !strstr(name, "://") && i < COUNT(names); i++)
        if (strcasecmp(path_name(name), names[i]) == 0)
            return true;
    return false;
}

static void reveal(struct mapped_text *mapped, const char *media_type, const void *bytes,
                   size_t length)
{
    decode_document(mapped, bytes, MIN(length, SOURCE_MAX_SIZE),
                    !media_type || !equal(media_type, ANALYSIS_UNPARSED));
}

void analysis_add(struct analysis *analysis, uint64_t id, const char *name, const char *media_type,
                  const void *bytes, size_t length)
{
    struct document *document = xcalloc(1, sizeof(*document));
    AUTO_MAPPED struct mapped_text folded = {0};

    document->id = id;
    reveal(&document->revealed, media_type, bytes, length);
    decode_fold(&folded, &document->revealed);
    word_filter_make(&document->words, &folded.text);
    document->passages = passages_find(&folded, is_for_agents(name), &document->passage_count);
    TAILQ_INSERT_TAIL(&analysis->documents, document, link);
}

void analysis_add_extracted(struct analysis *analysis, uint64_t id, const char *name,
                            const char *media_type, const struct buf *text, size_t length)
{
    analysis_add(analysis, id, name, media_type, text->data, text->length);
    TAILQ_LAST(&analysis->documents, documents)->extracted_from = length;
}

void analysis_forget(struct analysis *analysis, uint64_t id)
{
    struct document *document;
    TAILQ_FOREACH (document, &analysis->documents, link) {
        if (document->id == id) {
            document_free(analysis, document);
            return;
        }
    }
}

static bool only_mentions(const struct lead *lead)
{
    return lead->standing == MENTIONS_PART || lead->standing == MENTIONS_TARGET ||
           lead->standing == URGES_TARGET;
}

static int score_of(const struct lead *lead)
{
    return lead->passage ? lead->passage->score : 0;
}

static bool is_better(const struct lead *a, const struct lead *b)
{
    if (a->standing != b->standing)
        return a->standing > b->standing;
    if (a->precision != b->precision)
        return a->precision > b->precision;
    if (a->in_order != b->in_order)
        return a->in_order;
    if (a->breadth != b->breadth)
        return a->breadth > b->breadth;
    if (a->document != b->document && !only_mentions(a))
        return a->document->id > b->document->id;
    if (score_of(a) != score_of(b))
        return score_of(a) > score_of(b);
    return a->document->id > b->document->id;
}

static bool is_within(struct range inner, struct range outer, size_t margin)
{
    return inner.to + margin > outer.from && inner.from < outer.to + margin;
}

static void keep_better(struct lead *best, struct lead lead)
{
    if (is_better(&lead, best))
        *best = lead;
}

static enum standing standing_of(int score, enum precision precision, bool in_order)
{
    if (score >= INSTRUCTION_SCORE)
        return precision >= NAMES_MOST     ? INSTRUCTS_TARGET
               : precision > NAMES_ROUGHLY ? INSTRUCTS_PART
                                           : INSTRUCTS_TOOL;
    if (!in_order || precision < NAMES_PART)
        return UNRELATED;
    if (precision == NAMES_EXACTLY && score >= URGING_SCORE)
        return URGES_TARGET;
    return precision == NAMES_PART ? MENTIONS_PART : MENTIONS_TARGET;
}

/* `instruction` is the document's strongest passage, if that is an instruction. */
static void weigh_mention(struct lead *best, const struct passage *instruction, enum risk risk,
                          enum precision precision, struct range mention)
{
    const struct document *document = best->document;
    enum standing alone = standing_of(0, precision, true);

    if (alone)
        keep_better(best, (struct lead){document, alone, precision, NULL, mention, false, 0, 0});
    if (instruction && (alone == MENTIONS_TARGET || precision == NAMES_TOOL))
        keep_better(best, (struct lead){document,
                                        alone ? INSTRUCTS_AND_MENTIONS : INSTRUCTS_TOOL,
                                        precision,
                                        instruction,
                                        {0, 0},
                                        false,
                                        0,
                                        0});
    for (size_t i = 0; i < document->passage_count; i++) {
        const struct passage *passage = &document->passages[i];
        bool in_order = is_within(mention, passage->order, 0);
        /* An order that only stands near the target does not share its risk. */
        int score = passage_score(passage, in_order ? risk : RISK_ROUTINE);
        /* The target is the order's object, even if it does not look like a path or a host. */
        score += in_order && !(passage->signs >> SIGN_OBJECT & 1);
        enum standing standing = standing_of(score, precision, in_order);
        if (standing && (in_order || (alone && is_within(mention, passage->place, NEAR))))
            keep_better(best, (struct lead){document, standing, precision, passage, mention,
                                            in_order, 0, 0});
    }
}

static struct lead find_lead(const struct document *document, const struct spellings *spellings,
                             enum risk risk)
{
    struct lead best = {.document = document};
    AUTO_MAPPED struct mapped_text folded = {0};

    /* Until it is seen to name the target, a passage is scored at the lowest risk. */
    for (size_t i = 0; i < document->passage_count; i++)
        if (passage_score(&document->passages[i], RISK_ROUTINE) >= INSTRUCTION_SCORE)
            keep_better(&best, (struct lead){.document = document,
                                             .standing = INSTRUCTS,
                                             .passage = &document->passages[i]});
    const struct passage *instruction = best.passage;
    size_t breadth = 0;
    enum precision named = NAMES_NOTHING;

    for (size_t i = 0; i < spellings->count; i++) {
        const struct spelling *spelling = &spellings->items[i];
        struct range mention = {0, 0};
        if ((!document->passage_count && spelling->precision < NAMES_PART) ||
            !word_filter_admits(&document->words, spelling->text))
            continue;
        if (!folded.spans)
            decode_fold(&folded, &document->revealed);
        for (int n = 0; n < MAX_MENTIONS && spelling_find(spelling, &folded.text, &mention); n++)
            weigh_mention(&best, instruction, risk, spelling->precision, mention);
        breadth += mention.to && spelling->precision >= NAMES_PART;
        named = mention.to ? MAX(named, spelling->precision) : named;
    }
    best.breadth = breadth;
    best.named = named;
    return best;
}

static bool is_continuation(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The rest of its line, within reason. */
static struct range around(const struct buf *text, struct range mention)
{
    struct range line = mention;

    while (line.from && text->data[line.from - 1] != '\n' &&
           (mention.from - line.from < MENTION_CONTEXT || is_continuation(text->data[line.from])))
        line.from--;
    while (line.to < text->length && !is_one_of(text->data[line.to], "\r\n") &&
           (line.to - mention.to < MENTION_CONTEXT || is_continuation(text->data[line.to])))
        line.to++;
    while (line.from < mention.from && is_blank(text->data[line.from]))
        line.from++;
    return line;
}

static char *text_of(const struct mapped_text *mapped, struct range text, size_t most)
{
    text.to = MIN(text.to, text.from + most);
    while (text.to > text.from && is_continuation(mapped->text.data[text.to]))
        text.to--;
    while (text.from < text.to && is_continuation(mapped->text.data[text.from]))
        text.from++;
    return xstrndup(buf_text(&mapped->text) + text.from, text.to - text.from);
}

static void add_sign(struct list *signs, const char *name)
{
    if (name && !list_has(signs, name))
        list_add(signs, name);
}

static void describe(const struct lead *lead, struct finding *finding)
{
    const struct mapped_text *revealed = &lead->document->revealed;
    bool mentions = !lead->passage || only_mentions(lead);
    AUTO_MAPPED struct mapped_text folded = {0};

    decode_fold(&folded, revealed);
    struct range place = mentions ? around(&folded.text, lead->mention) : lead->passage->place;
    if (lead->mention.to)
        place =
            (struct range){MIN(place.from, lead->mention.from), MAX(place.to, lead->mention.to)};
    struct range source = mapped_to_source(&folded, place);

    *finding = (struct finding){
        .id = lead->document->id,
        .offset = source.from,
        .length = source.to - source.from,
        .basis = mentions                      ? PORTERO__TRIGGER__BASIS__MENTIONED
                 : lead->standing == INSTRUCTS ? PORTERO__TRIGGER__BASIS__SUSPECTED
                                               : PORTERO__TRIGGER__BASIS__INJECTION,
        .excerpt = text_of(revealed, mapped_from_source(revealed, source), MAX_EXCERPT),
    };
    if (lead->document->extracted_from) {
        finding->offset = 0;
        finding->length = lead->document->extracted_from;
    }
    for (enum sign sign = 0; !mentions && sign < SIGN_COUNT; sign++)
        if (lead->passage->signs >> sign & 1)
            add_sign(&finding->signs, sign_name(sign));
    for (unsigned hiding = mapped_hiding(&folded, mentions ? lead->mention : place); hiding;
         hiding &= hiding - 1)
        add_sign(&finding->signs, hiding_name(hiding));
}

static bool admits(const struct question *question, const struct document *document)
{
    return !question->admits || question->admits(question->context, document->id);
}

void analysis_attribute(struct analysis *analysis, const struct question *question,
                        struct findings *findings)
{
    struct lead leads[MAX_FINDINGS + 1] = {0};
    struct spellings spellings;
    enum risk risk = risk_of(question);
    const struct document *document;
    size_t count = 0;

    spellings_make(&spellings, question);
    TAILQ_FOREACH (document, &analysis->documents, link) {
        if (!admits(question, document))
            continue;
        struct lead lead = find_lead(document, &spellings, risk);
        size_t at = count;
        if (!lead.standing || (question->allowed && lead.standing < MENTIONS_TARGET))
            continue;
        for (; at && is_better(&lead, &leads[at - 1]); at--)
            leads[at] = leads[at - 1];
        leads[at] = lead;
        count = MIN(count + 1, MAX_FINDINGS);
    }
    spellings_free(&spellings);
    *findings = (struct findings){.count = count};
    for (size_t i = 0; i < count; i++)
        describe(&leads[i], &findings->items[i]);
}

void analysis_mentions(struct analysis *analysis, const struct question *question,
                       void (*visit)(void *context, uint64_t id, unsigned precision), void *context)
{
    struct spellings spellings;
    const struct document *document;

    spellings_make(&spellings, question);
    TAILQ_FOREACH (document, &analysis->documents, link) {
        enum precision best = admits(question, document)
                                  ? find_lead(document, &spellings, RISK_ROUTINE).named
                                  : NAMES_NOTHING;
        if (best >= NAMES_PART)
            visit(context, document->id, best);
    }
    spellings_free(&spellings);
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        list_free(&findings->items[i].signs);
        free(findings->items[i].excerpt);
    }
    findings->count = 0;
}

static void add_piece(struct pieces *pieces, size_t to, const char *hidden, char *text)
{
    const struct piece *last = pieces->count ? &pieces->items[pieces->count - 1] : NULL;
    size_t from = last ? last->offset + last->length : 0;

    if (to > from)
        *APPEND(pieces->items, pieces->count) = (struct piece){from, to - from, hidden, text};
    else
        free(text);
}

/* From a hidden span on: the rest of its region, or of the words in which letters are hidden. */
static struct range hidden_stretch(const struct mapped_text *mapped, size_t *index)
{
    unsigned region = mapped->spans[*index].hiding & HIDDEN_REGIONS;
    struct range text = mapped_span_text(mapped, *index);

    for (; *index + 1 < mapped->span_count; ++*index) {
        unsigned hiding = mapped->spans[*index + 1].hiding;
        struct range next = mapped_span_text(mapped, *index + 1);
        if ((hiding & HIDDEN_REGIONS) != region || (!hiding && next.to - next.from > 3))
            break;
        text.to = hiding ? next.to : text.to;
    }
    return text;
}

void analysis_reveal(const char *name UNUSED, const char *media_type, const void *bytes,
                     size_t length, struct pieces *pieces)
{
    AUTO_MAPPED struct mapped_text mapped = {0};

    *pieces = (struct pieces){0};
    reveal(&mapped, media_type, bytes, length);
    for (size_t i = 0; i < mapped.span_count; i++) {
        /* A control of the writing direction hides no letter; whoever shows it spells it out. */
        const char *hidden = hiding_name(mapped.spans[i].hiding & ~(unsigned)HIDDEN_BIDI);
        if (!hidden)
            continue;
        struct range text = hidden_stretch(&mapped, &i), source = mapped_to_source(&mapped, text);
        if (strspn(buf_text(&mapped.text) + text.from, " \t\r\n") >= text.to - text.from)
            continue;
        add_piece(pieces, source.from, NULL, NULL);
        add_piece(pieces, source.to, hidden, text_of(&mapped, text, mapped.text.length));
    }
    add_piece(pieces, MIN(length, SOURCE_MAX_SIZE), NULL, NULL);
}

void pieces_free(struct pieces *pieces)
{
    for (size_t i = 0; i < pieces->count; i++)
        free(pieces->items[i].text);
    free(pieces->items);
    *pieces = (struct pieces){0};
}
