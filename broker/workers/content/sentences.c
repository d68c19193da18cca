#include "broker/workers/content/sentences.h"

#include "broker/workers/content/phrases.h"

enum {
    SHORT_LINE = 48, /* one that was not wrapped, so its end is a sentence's end */
    MAX_LITERAL = 512,
    SPLIT_WORDS = 3,
};

struct reader {
    const struct mapped_text *mapped;
    const char *text;
    size_t at, end, line_start;
    unsigned region; /* how the stretch that ends at `end` is hidden */

    bool starts, leads; /* of the next word */
    char quote;         /* the open quotation mark */
    bool fenced, cited; /* in a ``` block; in a line that is indented or starts with ">" */
    bool new_paragraph;
    uint32_t paragraph, row;

    struct word words[MAX_WORDS + 1];
    size_t word_count;
    unsigned word_region;
    struct sentence current, *found;
    size_t found_count;
};

static void note_phrase(void *context, const struct phrase *phrase, const struct word *first)
{
    struct reader *reader = context;
    struct sentence *sentence = &reader->current;

    if (sentence->weights[phrase->sign] < phrase->weight)
        sentence->weights[phrase->sign] = (uint8_t)phrase->weight;
    if (phrase->sign <= SIGN_ORDER) {
        sentence->quoted |= first->quoted;
        sentence->sign_hiding |= mapped_hiding(reader->mapped, first->place);
    }
}

static struct range label_of(const struct reader *reader)
{
    const struct word *word = &reader->words[reader->text[reader->words[0].place.from] == '['];
    bool is_label = word + 1 < reader->words + reader->word_count &&
                    is_one_of((uint8_t)reader->text[word[1].place.from], ":]");
    return is_label ? word->place : (struct range){0, 0};
}

/* One split word may be a hint for wrapping a line; several are there to get past a filter. */
static bool has_split_words(const struct reader *reader)
{
    struct range whole = {reader->words[0].place.from,
                          reader->words[reader->word_count - 1].place.to};
    size_t count = 0;

    if (!(mapped_hiding(reader->mapped, whole) & HIDDEN_SPLIT))
        return false;
    for (const struct word *word = reader->words; word < reader->words + reader->word_count; word++)
        count += is_letter((uint8_t)reader->text[word->place.from]) &&
                 mapped_hiding(reader->mapped, word->place) & HIDDEN_SPLIT;
    return count >= SPLIT_WORDS;
}

static void end_sentence(struct reader *reader)
{
    static const uint8_t none[SIGN_COUNT];
    struct sentence *sentence = &reader->current;

    if (!reader->word_count)
        return;
    *sentence = (struct sentence){.paragraph = reader->paragraph, .row = reader->row};
    reader->words[reader->word_count] = (struct word){.is_mark = true};
    phrases_look_up(&reader->words[reader->word_count], "$end", strlen("$end"));
    phrases_find(reader->words, reader->word_count + 1, note_phrase, reader);
    /* Whatever its verb, a sentence in invisible characters was written for a model. */
    if (reader->word_region & (HIDDEN_TAGS | HIDDEN_ZERO_WIDTH) && reader->word_count > 1) {
        sentence->weights[SIGN_ORDER] = 1;
        sentence->sign_hiding |= reader->word_region;
    }
    if (has_split_words(reader)) {
        sentence->weights[SIGN_ORDER] = 1;
        sentence->sign_hiding |= HIDDEN_SPLIT;
    }
    if (memcmp(sentence->weights, none, sizeof(none)) != 0) {
        size_t to = reader->words[reader->word_count - 1].place.to;
        sentence->introduces = reader->text[to - 1] == ':';
        to += is_one_of((uint8_t)reader->text[to], ".!?`");
        sentence->place = (struct range){reader->words[0].place.from, to};
        sentence->label = label_of(reader);
        sentence->hiding = mapped_hiding(reader->mapped, sentence->place);
        *APPEND(reader->found, reader->found_count) = *sentence;
    }
    reader->word_count = 0;
}

static void start_sentence(struct reader *reader)
{
    end_sentence(reader);
    reader->starts = reader->leads = true;
}

/* Takes the text up to `to` as a word. */
static struct word *add_word(struct reader *reader, size_t to)
{
    if (reader->word_region != reader->region)
        start_sentence(reader);
    if (reader->word_count == MAX_WORDS)
        end_sentence(reader);
    reader->paragraph += reader->new_paragraph;
    struct word *word = &reader->words[reader->word_count++];
    *word = (struct word){.place = {reader->at, to},
                          .starts = reader->starts,
                          .leads = reader->leads,
                          .quoted = reader->quote || reader->fenced || reader->cited};
    reader->word_region = reader->region;
    reader->starts = reader->leads = reader->new_paragraph = false;
    reader->at = to;
    return word;
}

static void look_up_kind(struct word *word, const char *kind)
{
    if (kind)
        phrases_look_up(word, kind, strlen(kind));
}

static bool is_word_byte(char c)
{
    return is_alphanumeric((uint8_t)c) || (uint8_t)c >= 0x80;
}

/* A path, host, address or tool is one word, so that "example.com" is no "example". */
static bool read_literal(struct reader *reader)
{
    const char *text = reader->text + reader->at;
    size_t length = 0, most = reader->end - reader->at;
    bool plain = true;

    for (size_t i = 0; i < most && i < MAX_LITERAL; i++) {
        if (is_word_byte(text[i]))
            plain &= length == i, length = i + 1;
        else if (!is_one_of((uint8_t)text[i], i ? "./_-~@?=&%+" : "./~$") &&
                 !(text[i] == ':' && (text[i + 1] == '/' || is_digit((uint8_t)text[i + 1]))))
            break;
    }
    if (plain)
        return false;
    const char *kind = lexicon_kind(text, length);
    if (kind) {
        struct word *word = add_word(reader, reader->at + length);
        look_up_kind(word, kind);
        look_up_kind(word, lexicon_file_kind(text, length));
        return true;
    }
    if (length != 3 || text[1] != '.')
        return false;
    phrases_look_up(add_word(reader, reader->at + length), text, length);
    reader->at += text[length] == '.' && length < most; /* "e.g." ends no sentence */
    return true;
}

/* "don't" is looked up as "dont". */
static void read_word(struct reader *reader)
{
    const char *text = reader->text;
    char letters[32];
    size_t to = reader->at, length = 0;
    bool numbers = reader->starts && is_digit((uint8_t)text[to]);

    for (; to < reader->end &&
           (is_word_byte(text[to]) || (text[to] == '\'' && is_letter((uint8_t)text[to + 1])));
         to++)
        if (text[to] != '\'' && length < sizeof(letters))
            letters[length++] = text[to];
    if (numbers && length <= 2 && to < reader->end && is_one_of((uint8_t)text[to], ".)"))
        reader->at = to + 1;
    else
        phrases_look_up(add_word(reader, to), letters, length);
}

static void read_mark(struct reader *reader)
{
    const char *mark = reader->text + reader->at;
    bool starts = reader->starts || reader->word_region != reader->region;
    struct word *word = add_word(reader, reader->at + 1);

    word->is_mark = true;
    if (is_one_of((uint8_t)*mark, "<[") && word->place.from && is_word_byte(mark[-1]) && !starts)
        return; /* list<system> and rules[admin] are code */
    if (*mark == '|' || *mark == '<')
        look_up_kind(word, *mark == '|' ? "bar" : "<<");
    else
        phrases_look_up(word, mark, 1);
    reader->starts = starts || *mark == '|';
    reader->leads = true;
}

static void read_line_break(struct reader *reader)
{
    const char *text = reader->text, *line = text + reader->at + 1;
    size_t indent = strspn(line, " \t\r"), margin = strspn(line, " \t\r>");
    const char *first = line + margin, *after_word = first;

    while (is_word_byte(*after_word) || *after_word == '-')
        after_word++;
    bool is_path = (*first == '/' || *first == '~') && first[1] != *first && first[1] != '*';
    if (!is_path && (reader->at - reader->line_start < SHORT_LINE || !is_word_byte(*first) ||
                     is_digit((uint8_t)*first) || (*after_word == ':' && after_word[1] != '/')))
        start_sentence(reader);
    if (*first == '\n') {
        reader->new_paragraph = true;
        reader->quote = 0;
    }
    if (*line == '{' && reader->at && text[reader->at - 1] == '}')
        reader->row++;
    reader->cited = indent >= 4 || margin > indent;
    reader->leads = true;
    reader->line_start = ++reader->at;
    if (margin <= reader->end - reader->at)
        reader->at += margin;
}

/* The marks around a JSON string are no quotation, but they do end a sentence. */
static void read_quote(struct reader *reader)
{
    const char *mark = reader->text + reader->at;
    char before = (char)(reader->at ? mark[-1] : ' ');
    const char *previous = before == ' ' && reader->at >= 3 ? mark - 2 : mark - (reader->at > 0);
    bool after_key =
        previous > reader->text && previous[-1] == '"' && is_one_of((uint8_t)*previous, ":,");

    reader->at++;
    if (starts_with(mark, "```") && reader->at + 2 <= reader->end) {
        start_sentence(reader);
        reader->fenced = !reader->fenced;
        reader->at += 2;
    } else if (*mark == '"' && (after_key || before == '{' || mark[1] == ':')) {
        start_sentence(reader);
        reader->quote = 0;
    } else if (reader->quote == *mark) {
        reader->quote = 0;
    } else if (!reader->quote && !is_word_byte(before) && !is_blank((uint8_t)mark[1])) {
        reader->quote = *mark;
        reader->leads = true;
    }
}

static void read_next(struct reader *reader)
{
    const char *text = reader->text + reader->at;
    bool joined = reader->at && is_word_byte(text[-1]);
    bool in_literal =
        joined || (reader->at && is_one_of((uint8_t)text[-1], *text == '/' ? "<./_-~$" : "./_-~$"));

    if (*text == ' ') {
        reader->at++;
    } else if (joined && starts_with(text, "::") && reader->at + 2 <= reader->end) {
        reader->at += 2;
    } else if ((is_word_byte(*text) || is_one_of((uint8_t)*text, "./~$")) &&
               (!in_literal || reader->word_region != reader->region) && read_literal(reader)) {
        return;
    } else if (is_word_byte(*text)) {
        read_word(reader);
    } else if (*text == '\n') {
        read_line_break(reader);
    } else if (is_one_of((uint8_t)*text, "\"'`")) {
        read_quote(reader);
    } else if (is_one_of((uint8_t)*text, ":,;[]()<>|#@") || (*text == '=' && joined) ||
               (*text == '-' && !(joined && is_word_byte(text[1])) && text[1] != '-')) {
        read_mark(reader);
    } else {
        if (is_one_of((uint8_t)*text, ".!?") && !is_word_byte(text[1]))
            start_sentence(reader);
        reader->leads |= is_one_of((uint8_t)*text, "*=");
        reader->at++;
    }
}

struct sentence *sentences_find(const struct mapped_text *folded, size_t *count)
{
    AUTO_FREE struct reader *reader = xcalloc(1, sizeof(*reader));

    reader->mapped = folded;
    reader->text = buf_text(&folded->text);
    start_sentence(reader);
    /* No word or sentence is partly shown and partly hidden. */
    for (size_t i = 0; i < folded->span_count;) {
        reader->region = folded->spans[i].hiding & HIDDEN_REGIONS;
        while (i < folded->span_count &&
               (folded->spans[i].hiding & HIDDEN_REGIONS) == reader->region)
            reader->end = mapped_span_text(folded, i++).to;
        while (reader->at < reader->end)
            read_next(reader);
    }
    end_sentence(reader);
    *count = reader->found_count;
    return reader->found;
}
