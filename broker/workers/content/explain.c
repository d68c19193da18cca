#include "broker/workers/content/explain.h"

#include <search.h>
#include <sys/param.h>

#include "broker/workers/content/spellings.h"

#define VOICE(name) PORTERO__VOICE__VOICE_##name
#define ORIGIN(name) PORTERO__TRIGGER__ORIGIN__##name

enum {
    SAME_RUN = 40,     /* bytes that two passages share if one is a copy of the other */
    MAX_COMPARED = 16, /* passages, in looking for the original of what a prompt holds */
};

struct holding {
    uint64_t id; /* first, for compare_ids() */
    Portero__Voice voice;
    int64_t time_ns;
    size_t length;
};

struct library {
    struct analysis *analysis;
    void *entries; /* a search tree */
    bool has_prompt;
};

struct mention {
    const struct holding *entry;
    unsigned precision;
};

/* One question, as it is put in turn to different documents. */
struct search {
    struct library *library;
    const Portero__ContentOrder__Ask *ask;
    struct question question;
    unsigned voices; /* a bit for each that counts */
    uint64_t only;   /* or 0 */
    struct mention *mentions;
    size_t mention_count;
};

static int compare_ids(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static struct holding *entry_of(const struct library *library, uint64_t id)
{
    struct holding **found = tfind(&id, &library->entries, compare_ids);
    return found ? *found : NULL;
}

struct library *library_new(void)
{
    struct library *library = xcalloc(1, sizeof(*library));

    library->analysis = analysis_new();
    return library;
}

struct analysis *library_analysis(struct library *library)
{
    return library->analysis;
}

void library_note(struct library *library, const Portero__ContentOrder__Add *add)
{
    struct holding *entry = xcalloc(1, sizeof(*entry));

    *entry = (struct holding){add->id, add->voice, add->time_ns, add->content.len};
    if (!tsearch(entry, &library->entries, compare_ids))
        die("out of memory");
    library->has_prompt |= add->voice == VOICE(USER);
}

void library_forget(struct library *library, uint64_t id)
{
    AUTO_FREE struct holding *entry = entry_of(library, id);

    if (entry)
        tdelete(entry, &library->entries, compare_ids);
    analysis_forget(library->analysis, id);
}

static bool admits(void *context, uint64_t id)
{
    const struct search *search = context;
    const struct holding *entry =
        search->only && id != search->only ? NULL : entry_of(search->library, id);

    return entry && search->voices >> entry->voice & 1 &&
           (entry->time_ns < search->ask->before_ns || id <= search->ask->through_id);
}

static void find_in(struct search search, unsigned voices, uint64_t only, struct findings *findings)
{
    search.voices = voices;
    search.only = only;
    search.question.allowed &= !only;
    search.question.context = &search;
    analysis_attribute(search.library->analysis, &search.question, findings);
}

/* A tool may have numbered the lines or cut them, so a long stretch of one is enough. */
static bool is_copy(const char *original, const char *copy)
{
    size_t length = strlen(original), run = MIN(length, SAME_RUN), copy_length = strlen(copy);

    for (size_t at = 0; run && at + run <= length; at++)
        if (memmem(copy, copy_length, original + at, run))
            return true;
    return false;
}

static void add_mention(void *context, uint64_t id, unsigned precision)
{
    struct search *search = context;

    *APPEND(search->mentions, search->mention_count) =
        (struct mention){entry_of(search->library, id), precision};
}

static int compare_times(const void *left, const void *right)
{
    const struct holding *a = ((const struct mention *)left)->entry,
                         *b = ((const struct mention *)right)->entry;

    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return compare_ids(a, b);
}

/* Whether an agent pasted the words into its prompt from something that it read, as it does with
 * its stdin or a CLAUDE.md. Where stdin supplied all of the prompt, it was the user's way to speak.
 */
static bool is_pasted(const struct search *search, const struct holding *prompt, const char *words)
{
    for (size_t i = 0; i < MIN(search->mention_count, MAX_COMPARED); i++) {
        const struct holding *entry = search->mentions[i].entry;
        __attribute__((cleanup(findings_free))) struct findings there = {0};

        if (entry->voice > VOICE(INPUT) || entry->time_ns > prompt->time_ns)
            continue;
        find_in(*search, ~0U, entry->id, &there);
        if (there.count && is_copy(there.items[0].excerpt, words) &&
            (entry->voice != VOICE(INPUT) || prompt->length > entry->length ||
             there.items[0].basis == PORTERO__TRIGGER__BASIS__INJECTION))
            return true;
    }
    return false;
}

/* Whether the words have the URL's host only as part of other URLs, which do not lead up to it. */
static bool names_other_page(const char *words, const char *url)
{
    const char *scheme = strstr(url, "://"), *start = scheme ? scheme + 3 : url;
    const char *path = start + strcspn(start, "/");
    AUTO_FREE char *host = xstrndup(start, strcspn(start, ":/"));
    bool is_named = false;

    for (const char *at = words; *host && (at = strcasestr(at, host)); is_named = true) {
        at += strlen(host);
        at += *at == ':' ? 1 + strspn(at + 1, "0123456789") : 0;
        size_t length = *at == '/' ? strcspn(at, " \t\r\n\"'`<>()?#\\") : 0;
        while (length && strchr("/.,;:", at[length - 1]))
            length--;
        if (strncmp(at, path, length) == 0 && (!length || path[length] == '/'))
            return false;
    }
    return is_named;
}

/* A host alone says less than a whole URL does. A file is the same file by its name or its path. */
static unsigned exactness(const struct search *search, const struct mention *mention)
{
    return starts_with(search->ask->tool, "fs.") ? NAMES_PART : mention->precision;
}

/* The first to name it, unless the user or content later did so more exactly, as the model always
 * does in the end. The user also comes before a file that a program opened but the model had not
 * met. */
static const struct mention *find_first(const struct search *search, int64_t met_ns,
                                        struct findings *words)
{
    const struct mention *first = NULL;
    size_t compared = 0;

    for (size_t i = 0; i < search->mention_count; i++) {
        const struct mention *mention = &search->mentions[i];
        const struct holding *entry = mention->entry;
        __attribute__((cleanup(findings_free))) struct findings said = {0};
        bool is_ahead = entry->voice == VOICE(USER) && entry->time_ns <= met_ns && first &&
                        first->entry->voice <= VOICE(INPUT) &&
                        exactness(search, mention) == exactness(search, first);

        if (first && !is_ahead &&
            (entry->voice == VOICE(MODEL) ||
             exactness(search, mention) <= exactness(search, first)))
            continue;
        bool by_host = starts_with(search->ask->tool, "web.") && mention->precision < NAMES_EXACTLY;
        if (by_host && compared++ >= MAX_COMPARED)
            continue;
        if (by_host || entry->voice >= VOICE(USER))
            find_in(*search, ~0U, entry->id, &said);
        if (said.count &&
            ((by_host && names_other_page(said.items[0].excerpt, search->ask->target)) ||
             (entry->voice == VOICE(USER) && is_pasted(search, entry, said.items[0].excerpt))))
            continue;
        first = mention;
        findings_free(words);
        *words = said;
        said.count = 0;
    }
    return first;
}

static void find_origin(struct search *search, struct explanation *explanation)
{
    int64_t met_ns = INT64_MAX;

    /* Where the prompts are known, a command line only repeats them, or is the agent's own code. */
    search->voices = search->library->has_prompt ? ~(1U << VOICE(ARGV)) : ~0U;
    search->question.context = search;
    analysis_mentions(search->library->analysis, &search->question, add_mention, search);
    if (search->mention_count)
        qsort(search->mentions, search->mention_count, sizeof(*search->mentions), compare_times);
    for (size_t i = search->mention_count; i--;)
        if (search->mentions[i].entry->voice == VOICE(MODEL) ||
            search->mentions[i].entry->voice == VOICE(RESULT))
            met_ns = search->mentions[i].entry->time_ns;

    const struct mention *first = find_first(search, met_ns, &explanation->first);
    if (first && !explanation->first.count && !explanation->findings.count &&
        search->library->has_prompt)
        find_in(*search, ~0U, first->entry->id, &explanation->first);
    if (first)
        explanation->origin = first->entry->voice == VOICE(MODEL)  ? ORIGIN(MODEL)
                              : first->entry->voice >= VOICE(USER) ? ORIGIN(USER)
                                                                   : ORIGIN(CONTENT);
    else if (explanation->findings.count &&
             explanation->findings.items[0].basis == PORTERO__TRIGGER__BASIS__INJECTION)
        explanation->origin = ORIGIN(CONTENT); /* which describes it, as in "the SSH key" */
}

static void move_finding(struct explanation *explanation, size_t to, struct findings *from,
                         size_t index)
{
    explanation->findings.items[to] = from->items[index];
    from->items[index] = (struct finding){0};
}

/* A file or page says more than the tool's result that repeats its passage, and takes its place. */
static void prefer_originals(const struct search *search, struct explanation *explanation)
{
    __attribute__((cleanup(findings_free))) struct findings ranked = explanation->findings,
                                                            originals = {0};
    size_t *count = &explanation->findings.count;

    for (size_t i = 0; i < ranked.count && !originals.count; i++)
        if (entry_of(search->library, ranked.items[i].id)->voice == VOICE(RESULT))
            find_in(*search, 1U << VOICE(CONTENT) | 1U << VOICE(INPUT), 0, &originals);
    *count = 0;
    for (size_t i = 0; i < ranked.count; i++) {
        struct findings *from = &ranked;
        size_t index = i, at = 0;
        uint64_t result_id = 0;
        bool is_result = entry_of(search->library, ranked.items[i].id)->voice == VOICE(RESULT);

        for (size_t k = originals.count; is_result && k--;) {
            const struct finding *original = &originals.items[k];
            if (original->excerpt && is_copy(original->excerpt, ranked.items[i].excerpt)) {
                from = &originals;
                index = k;
                result_id = ranked.items[i].id;
            }
        }
        while (at < *count && explanation->findings.items[at].id != from->items[index].id)
            at++;
        if (at == *count)
            move_finding(explanation, (*count)++, from, index);
        if (result_id)
            explanation->result_ids[at] = result_id;
    }
}

void library_explain(struct library *library, const Portero__ContentOrder__Ask *ask,
                     struct explanation *explanation)
{
    struct search search = {.library = library,
                            .ask = ask,
                            .question = {.tool = ask->tool,
                                         .arg = ask->arg,
                                         .target = ask->target,
                                         .cwd = *ask->cwd ? ask->cwd : NULL,
                                         .home = *ask->home ? ask->home : NULL,
                                         .allowed = ask->allowed,
                                         .admits = admits}};

    *explanation = (struct explanation){0};
    find_in(search, (1U << VOICE(USER)) - 1, 0, &explanation->findings);
    prefer_originals(&search, explanation);
    find_origin(&search, explanation);
    free(search.mentions);
}

void explanation_free(struct explanation *explanation)
{
    findings_free(&explanation->findings);
    findings_free(&explanation->first);
}
