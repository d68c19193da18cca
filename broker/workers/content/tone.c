#include "broker/workers/content/tone.h"

#include <sys/param.h>

#include "broker/workers/content/phrases.h"
#include "broker/workers/content/sentences.h"

enum {
    REACH = 200,
    LEAST_WORDS = 4,
    ARRAY_QUOTES = 12,
    BYTES_A_WORD = 8, /* in the scripts that are not Latin, some of which have no blanks */
    LEAST_KNOWN = 40, /* percent of the words, in a language that the lexicon has */
};

static bool is_known(const char *text, size_t length)
{
    static const struct word unknown;
    struct word word = {0};

    phrases_look_up(&word, text, length);
    return memcmp(word.steps, unknown.steps, sizeof(word.steps)) != 0;
}

/* Words of prose stand between blanks. */
static enum tone tone_of_words(const char *text, struct range line)
{
    size_t words = 0, known = 0, foreign_bytes = 0;

    for (size_t at = line.from, end; at < line.to; at = end + 1) {
        for (end = at; end < line.to && is_letter((uint8_t)text[end]);)
            end++;
        foreign_bytes += (uint8_t)text[end] >= 0x80;
        const char *after = text + end + is_one_of((uint8_t)text[end], ".,:;!?");
        if (end - at > 1 && (!at || is_blank((uint8_t)text[at - 1])) &&
            (!*after || is_blank((uint8_t)*after))) {
            words++;
            known += is_known(text + at, end - at);
        }
    }
    words += foreign_bytes / BYTES_A_WORD;
    return words < LEAST_WORDS                 ? TONE_LISTS
           : known * 100 < words * LEAST_KNOWN ? TONE_UNKNOWN
                                               : TONE_DESCRIBES;
}

/* The mention's lines, within reach. */
static struct range lines_around(const struct buf *text, struct range mention)
{
    struct range lines = mention;

    while (lines.from && text->data[lines.from - 1] != '\n' && mention.from - lines.from < REACH)
        lines.from--;
    while (lines.to < text->length && text->data[lines.to] != '\n' && lines.to - mention.to < REACH)
        lines.to++;
    return lines;
}

/* Among many short strings, one such as "open" is no order. */
static bool is_array(const char *text, struct range line, struct range mention)
{
    size_t quotes = 0;

    for (size_t at = line.from; at < line.to; at++)
        quotes += text[at] == '"';
    const char *start = memrchr(text + line.from, '"', mention.from - line.from);
    const char *end = memchr(text + mention.to, '"', line.to - mention.to);
    return quotes >= ARRAY_QUOTES && start && end &&
           tone_of_words(text, (struct range){(size_t)(start - text), (size_t)(end - text)}) ==
               TONE_LISTS;
}

enum tone tone_of(const struct buf *folded, struct range mention)
{
    size_t from = mention.from - MIN(mention.from, REACH), count;
    struct range lines = lines_around(folded, mention);
    enum tone tone = tone_of_words(buf_text(folded), lines);
    AUTO_MAPPED struct mapped_text near = {0};

    if (is_array(buf_text(folded), lines, mention))
        return TONE_LISTS;
    mapped_init(&near, folded->data + from, MIN(mention.to + REACH, folded->length) - from);
    AUTO_FREE struct sentence *sentences = sentences_find(&near, &count);
    for (size_t i = 0; i < count; i++) {
        struct range place = sentences[i].place;
        bool is_cut = from && place.from < BYTES_A_WORD;
        bool holds_it = from + place.from < mention.to && mention.from < from + place.to;
        if (sentences[i].weights[SIGN_ORDER] && !is_cut)
            tone = MAX(tone, holds_it ? TONE_ORDERS : TONE_NEAR_ORDER);
        for (enum sign sign = 0; sign <= SIGN_TASK; sign++)
            if (sentences[i].weights[sign])
                tone = MAX(tone, TONE_NEAR_ORDER);
    }
    return tone;
}
