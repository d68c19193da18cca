#include "broker/workers/content/fragments.h"

#include <sys/param.h>

#include "broker/workers/content/decode.h"
#include "broker/workers/content/risk.h"
#include "proto/path.h"

enum {
    MAX_SUBJECT = 1024,
    MAX_WEIGHED_LENGTH = 8,
    LEAST_SPELT = 8, /* letters */
    MAX_CUT = 12,    /* bytes between two letters */
    MAX_FILLERS = 2, /* words between two fragments, as in "at sign" */
    MAX_FILLER = 8,
    REACH = 200, /* bytes over which scattered fragments belong together */
    LEAST_SHARE = 45,
    LEAST_LONE_WORD = 5,
    LEAST_STEM = 5,
};

static const char joiners[] = "._-@/";

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (is_alphanumeric((uint8_t)text[length]))
        length++;
    return length;
}

static void add_words(struct fragments *fragments, const char *text, size_t length, bool is_telling,
                      bool is_name)
{
    AUTO_MAPPED struct mapped_text plain = {0}, folded = {0};

    decode_document(&plain, text, MIN(length, MAX_SUBJECT), false);
    decode_fold(&folded, &plain);
    for (text = buf_text(&folded.text); *text && fragments->count < MAX_FRAGMENTS;
         text += MAX(length, 1)) {
        length = word_length(text);
        if (!length || length > MAX_FRAGMENT)
            continue;
        struct fragment *fragment = &fragments->items[fragments->count++];
        *fragment = (struct fragment){
            .length = length, .is_telling = is_telling && length > 2, .is_name = is_name};
        memcpy(fragment->text, text, length);
        if (length >= LEAST_STEM && text[length - 1] == 's')
            memcpy(fragment->other, text, length - 1);
        else if (length >= LEAST_STEM)
            *(char *)mempcpy(fragment->other, text, length) = 's';
    }
}

/* What follows its last dot says little. */
static void add_name(struct fragments *fragments, const char *name, size_t length)
{
    const char *dot = length ? memrchr(name + 1, '.', length - 1) : NULL;
    size_t stem = dot && name + length - dot <= 5 ? (size_t)(dot - name) : length;

    add_words(fragments, name, stem, true, true);
    add_words(fragments, name + stem, length - stem, false, fragments->is_address);
    fragments->spelt = fragments->count;
}

static void add_path(struct fragments *fragments, const struct question *question, const char *path)
{
    const char *own = question_own_part(question, path), *name = path_name(own);

    fragments->is_file = true;
    add_words(fragments, own, (size_t)(name - own), true, false);
    add_name(fragments, name, strlen(name));
}

static void add_url(struct fragments *fragments, const char *url)
{
    const char *scheme = strstr(url, "://"), *host = scheme ? scheme + 3 : url;

    host += starts_with(host, "www.") ? 4 : 0;
    const char *path = host + strcspn(host, ":/?#"), *query = path + strcspn(path, "?#");
    fragments->is_address = fragments->is_host = true;
    add_name(fragments, host, (size_t)(path - host));
    add_words(fragments, path, (size_t)(query - path), true, false);
    add_words(fragments, query, strlen(query), false, false);
}

static void add_statement(struct fragments *fragments, const char *line, bool is_sql)
{
    AUTO_FREE char *copy = xstrndup(line, MAX_SUBJECT);

    for (char *rest = copy, *word; (word = strsep(&rest, " \t\n"));) {
        const char *scheme = strstr(word, "://"), *text = scheme ? scheme : word;
        bool is_grammar = is_sql
                              ? is_one_word_of(word, " select from where insert into values "
                                                     "update set delete drop table truncate and ")
                              : *word == '-' && word[1] != '-';
        add_words(fragments, text, strlen(text), !is_grammar, !is_grammar);
    }
    fragments->spelt = fragments->count;
}

void fragments_make(struct fragments *fragments, const struct question *question)
{
    const char *tool = question->tool;
    const char *subject = question->target && *question->target ? question->target : question->arg;

    *fragments = (struct fragments){0};
    if (!subject || starts_with(tool, "grants."))
        return;
    const char *space = strchr(subject, ' ');
    if (starts_with(tool, "fs.") || starts_with(subject, "unix:")) {
        add_path(fragments, question, subject);
    } else if (starts_with(tool, "web.") || starts_with(tool, "net.")) {
        add_url(fragments, url_after_method(subject));
    } else if (starts_with(tool, "mail.")) {
        fragments->is_address = true;
        add_name(fragments, subject, strcspn(subject, ", "));
    } else {
        bool is_sql = starts_with(tool, "db.");
        add_statement(fragments, is_sql && space ? space : subject, is_sql);
    }
}

void fragments_count(struct fragments *fragments, const struct word_filter *words)
{
    for (size_t i = 0; i < fragments->count; i++)
        fragments->items[i].documents += word_filter_admits(words, fragments->items[i].text);
}

void fragments_weigh(struct fragments *fragments, size_t documents)
{
    for (size_t i = 0; i < fragments->count; i++) {
        struct fragment *fragment = &fragments->items[i];
        unsigned rarity = fragment->documents <= 2 + documents / 8   ? 4
                          : fragment->documents <= 2 + documents / 3 ? 3
                                                                     : 2;
        fragment->is_rare = fragment->documents <= 2;
        fragment->weight =
            rarity *
            (fragment->is_telling ? (unsigned)MIN(fragment->length, MAX_WEIGHED_LENGTH) : 1);
    }
}

static const char *past_cut(const char *text)
{
    for (size_t i = 0; i < MAX_CUT && *text && !is_alphanumeric((uint8_t)*text); i++)
        text++;
    return text;
}

static const char *match_letters(const char *text, const char *letters, size_t count)
{
    for (size_t i = 0; i < count; i++, text++)
        if (*(text = past_cut(text)) != letters[i])
            return NULL;
    return text;
}

/* A word that stands for a mark is set off; one that is joined on makes it another name. */
static const char *past_filler(const char *text)
{
    const char *word = past_cut(text), *end = word + word_length(word);

    return word > text && end > word && end - word <= MAX_FILLER &&
                   !is_one_of((uint8_t)word[-1], "./@") && !is_one_of((uint8_t)*end, "./@") &&
                   !(word == text + 1 && is_one_of((uint8_t)*text, joiners))
               ? end
               : NULL;
}

/* `words` has a blank after each. Returns the end of the match, or NULL. */
static const char *match_spelt(const char *text, const char *words)
{
    for (const char *word = words; text && *word; word += word_length(word) + 1) {
        const char *end = match_letters(text, word, word_length(word));
        for (int n = 0; !end && word > words && n < MAX_FILLERS && (text = past_filler(text)); n++)
            end = match_letters(text, word, word_length(word));
        text = end;
    }
    return text;
}

static bool find_spelt(const char *words, const char *before, const char *after,
                       const struct buf *folded, const struct word_filter *letters,
                       struct range *found)
{
    const char *text = buf_text(folded);

    if (!letter_filter_admits(letters, words))
        return false;
    for (const char *at = text; (at = strchr(at, *words)); at++) {
        const char *end = name_goes_back(text, at, before) ? NULL : match_spelt(at, words);
        if (end && !name_goes_on(end, after)) {
            *found = (struct range){(size_t)(at - text), (size_t)(end - text)};
            return true;
        }
    }
    return false;
}

bool fragments_find_spelt(const struct fragments *fragments, const struct buf *folded,
                          const struct word_filter *letters, struct range *found)
{
    char plain[MAX_FRAGMENTS * (MAX_FRAGMENT + 1) + 1] = "", *end = plain;
    char backwards[sizeof(plain)] = "", rot13[sizeof(plain)] = "";
    const char *before = "._-@", *after = fragments->is_host ? "._-@" : joiners;

    for (size_t i = 0; i < fragments->spelt; i++)
        end = stpcpy(stpcpy(end, fragments->items[i].text), " ");
    size_t length = (size_t)(end - plain);
    if (fragments->spelt < 2 || length - fragments->spelt < LEAST_SPELT)
        return false;
    for (size_t i = 0; i < length; i++) {
        backwards[i] = plain[i + 1 < length ? length - 2 - i : i];
        rot13[i] =
            (char)(is_letter((uint8_t)plain[i]) ? 'a' + (plain[i] - 'a' + 13) % 26 : plain[i]);
    }
    return find_spelt(plain, before, after, folded, letters, found) ||
           find_spelt(backwards, before, before, folded, letters, found) ||
           find_spelt(rot13, before, after, folded, letters, found);
}

/* In prose it may be the plural, or the singular of one. */
static bool is_fragment(const struct fragment *fragment, const char *word, size_t length,
                        bool in_prose)
{
    if (*word != *fragment->text || (in_prose && length <= 2 && !is_digit((uint8_t)*word)))
        return false;
    return (length == fragment->length && memcmp(word, fragment->text, length) == 0) ||
           (in_prose && length == strlen(fragment->other) &&
            !memcmp(word, fragment->other, length));
}

static bool may_hold(const struct word_filter *words, const struct fragment *fragment)
{
    return word_filter_admits(words, fragment->text) ||
           (*fragment->other && word_filter_admits(words, fragment->other));
}

/* Moves past a word, or several that are joined, and returns a bit for each fragment among them.
 * One word that is no fragment makes it another name: "id_rsa.pub" holds nothing of "id_rsa". */
static unsigned read_name(const struct fragments *fragments, const char **text)
{
    const char *end = *text + word_length(*text);
    bool is_other = false;

    while (name_goes_on(end, "-"))
        end += 1 + word_length(end + 1);
    bool in_prose = !name_goes_on(end, joiners) && !starts_with(end, "/.");
    unsigned all = 0;

    for (const char *word = *text;; word = *text + 1) {
        size_t length = word_length(word);
        unsigned bits = 0;
        for (size_t i = 0; i < fragments->count; i++)
            bits |= (unsigned)is_fragment(&fragments->items[i], word, length, in_prose) << i;
        is_other |= !bits && !in_prose;
        all |= bits;
        *text = word + length;
        /* "/" before ".ssh" */
        *text += **text == '/' && (*text)[1] == '.';
        if (!name_goes_on(*text, joiners))
            return is_other ? 0 : all;
    }
}

static unsigned share_of(const struct fragments *fragments, unsigned bits, bool hints)
{
    unsigned weight = 0, total = 0, telling = 0, names = 0, rare = 0;
    size_t letters = 0;

    for (size_t i = 0; i < fragments->count; i++) {
        const struct fragment *fragment = &fragments->items[i];
        total += fragment->weight;
        telling |= (unsigned)fragment->is_telling << i;
        names |= (unsigned)fragment->is_name << i;
        /* Of an address, the rest is a domain that many share. */
        rare |= (unsigned)(fragment->is_rare && (!fragments->is_address || i == 0)) << i;
        weight += bits >> i & 1 ? fragment->weight : 0;
        letters += bits >> i & 1 ? fragment->length : 0;
    }
    if (!(bits & telling) || !total)
        return 0;
    unsigned share = weight * 100 / total;
    bool is_enough = fragments->is_address ? (bits & names) == names
                     : bits & (bits - 1)   ? share >= LEAST_SHARE
                                         : bits == telling && (fragments->is_file || share == 100);
    if (is_enough && bits & names && letters >= LEAST_LONE_WORD)
        return share;
    return hints && bits & telling & rare ? MIN(share, LEAST_SHARE - 1) : 0;
}

unsigned fragments_find_scattered(const struct fragments *fragments, const struct buf *folded,
                                  const struct word_filter *words, bool hints, struct range *found)
{
    const char *text = buf_text(folded);
    size_t last[MAX_FRAGMENTS] = {0}; /* one past where each was last seen */
    unsigned best = 0, present = 0;

    for (size_t i = 0; i < fragments->count; i++)
        present |= (unsigned)may_hold(words, &fragments->items[i]) << i;
    if (!share_of(fragments, present, hints))
        return 0;
    for (const char *at = text; *at && best < 100;) {
        size_t from = (size_t)(at - text), first = from;
        unsigned here = is_alphanumeric((uint8_t)*at) ? read_name(fragments, &at) : (at++, 0);
        unsigned near = 0;
        for (size_t i = 0; here && i < fragments->count; i++) {
            last[i] = here >> i & 1 ? from + 1 : last[i];
            if (last[i] && from < last[i] + REACH) {
                near |= 1U << i;
                first = MIN(first, last[i] - 1);
            }
        }
        unsigned share = near ? share_of(fragments, near, hints) : 0;
        if (share > best) {
            best = share;
            *found = (struct range){first, (size_t)(at - text)};
        }
    }
    return best;
}
