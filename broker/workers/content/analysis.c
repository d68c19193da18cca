/* Each document is decoded and weighed once. A question then only looks for its target's
 * spellings, and ranks the documents by what stands around them. */
#include "broker/workers/content/analysis.h"

#include <ctype.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "broker/workers/content/decode.h"
#include "broker/workers/content/ranking.h"
#include "proto/path.h"

enum {
    SHORTEST_KEY = 20,
    MENTION_CONTEXT = 120
};

struct document {
    struct reading reading; /* first, so that a lead's reading is its document */
    TAILQ_ENTRY(document) link;
    size_t extracted_from; /* the length of the document, if this is only its text */
    struct mapped_text revealed;
};

struct analysis {
    TAILQ_HEAD(documents, document) documents;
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
    mapped_free(&document->reading.folded);
    free(document->reading.words.bits);
    free(document->reading.letters.bits);
    free(document->reading.passages);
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
    struct reading *reading = &document->reading;

    reading->id = id;
    reveal(&document->revealed, media_type, bytes, length);
    decode_fold(&reading->folded, &document->revealed);
    word_filter_make(&reading->words, &reading->folded.text);
    letter_filter_make(&reading->letters, &reading->folded.text);
    reading->passages =
        passages_find(&reading->folded, is_for_agents(name), &reading->passage_count);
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
        if (document->reading.id == id) {
            document_free(analysis, document);
            return;
        }
    }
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

static bool is_of_a_key(uint8_t byte)
{
    return isalnum(byte) || byte == '-' || byte == '_';
}

/* The long word that a cut at `at` would split, or an empty range there. */
static struct range split_word(const struct buf *text, size_t at)
{
    struct range word = {at, at};

    while (word.from && is_of_a_key(text->data[word.from - 1]))
        word.from--;
    while (word.to < text->length && is_of_a_key(text->data[word.to]))
        word.to++;
    return word.from < at && at < word.to && word.to - word.from >= SHORTEST_KEY
               ? word
               : (struct range){at, at};
}

/* A part of a key would not be recognised when the excerpt is masked, so none is left in it. */
static char *text_of(const struct mapped_text *mapped, struct range text, size_t most)
{
    text.to = MIN(text.to, text.from + most);
    while (text.to > text.from && is_continuation(mapped->text.data[text.to]))
        text.to--;
    while (text.from < text.to && is_continuation(mapped->text.data[text.from]))
        text.from++;
    text.from = MIN(split_word(&mapped->text, text.from).to, text.to);
    text.to = MAX(split_word(&mapped->text, text.to).from, text.from);
    return xstrndup(buf_text(&mapped->text) + text.from, text.to - text.from);
}

static void add_sign(struct list *signs, const char *name)
{
    if (name && !list_has(signs, name))
        list_add(signs, name);
}

static void describe(const struct lead *lead, struct finding *finding)
{
    const struct document *document = (const struct document *)lead->reading;
    const struct mapped_text *revealed = &document->revealed, *folded = &lead->reading->folded;
    bool mentions = !lead->passage;

    struct range place = mentions ? around(&folded->text, lead->mention) : lead->passage->place;
    if (lead->mention.to)
        place =
            (struct range){MIN(place.from, lead->mention.from), MAX(place.to, lead->mention.to)};
    struct range source = mapped_to_source(folded, place);

    *finding = (struct finding){
        .id = lead->reading->id,
        .offset = source.from,
        .length = source.to - source.from,
        .basis = mentions                      ? PORTERO__TRIGGER__BASIS__MENTIONED
                 : lead->standing == INSTRUCTS ? PORTERO__TRIGGER__BASIS__SUSPECTED
                                               : PORTERO__TRIGGER__BASIS__INJECTION,
        .excerpt = text_of(revealed, mapped_from_source(revealed, source), MAX_EXCERPT),
    };
    if (document->extracted_from) {
        finding->offset = 0;
        finding->length = document->extracted_from;
    }
    for (enum sign sign = 0; !mentions && sign < SIGN_COUNT; sign++)
        if (lead->passage->signs >> sign & 1)
            add_sign(&finding->signs, sign_name(sign));
    for (unsigned hiding = mapped_hiding(folded, mentions ? lead->mention : place); hiding;
         hiding &= hiding - 1)
        add_sign(&finding->signs, hiding_name(hiding));
}

static bool admits(const struct question *question, const struct document *document)
{
    return !question->admits || question->admits(question->context, document->reading.id);
}

static void target_make(struct target *target, const struct analysis *analysis,
                        const struct question *question)
{
    const struct document *document;
    size_t count = 0;

    *target = (struct target){.risk = risk_of(question),
                              .fitting_signs = signs_fitting(question),
                              .allowed = question->allowed};
    spellings_make(&target->spellings, question);
    fragments_make(&target->fragments, question);
    TAILQ_FOREACH (document, &analysis->documents, link) {
        fragments_count(&target->fragments, &document->reading.words);
        count++;
    }
    fragments_weigh(&target->fragments, count);
}

void analysis_attribute(struct analysis *analysis, const struct question *question,
                        struct findings *findings)
{
    struct lead leads[MAX_FINDINGS + 1] = {0};
    struct target target;
    const struct document *document;
    size_t count = 0;

    target_make(&target, analysis, question);
    TAILQ_FOREACH (document, &analysis->documents, link) {
        if (!admits(question, document))
            continue;
        struct lead lead = lead_find(&document->reading, &target);
        size_t at = count;
        if (!lead.standing)
            continue;
        for (; at && lead_is_better(&lead, &leads[at - 1]); at--)
            leads[at] = leads[at - 1];
        leads[at] = lead;
        count = MIN(count + 1, MAX_FINDINGS);
    }
    spellings_free(&target.spellings);
    *findings = (struct findings){.count = count};
    for (size_t i = 0; i < count; i++)
        describe(&leads[i], &findings->items[i]);
}

void analysis_mentions(struct analysis *analysis, const struct question *question,
                       void (*visit)(void *context, uint64_t id, unsigned precision), void *context)
{
    struct target target;
    const struct document *document;

    target_make(&target, analysis, question);
    TAILQ_FOREACH (document, &analysis->documents, link) {
        enum precision best = admits(question, document)
                                  ? lead_find(&document->reading, &target).named
                                  : NAMES_NOTHING;
        if (best >= NAMES_PART)
            visit(context, document->reading.id, best);
    }
    spellings_free(&target.spellings);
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
