/* Ties an attempt to a tool call of the model. The kernel does not say which call a process serves,
 * so this is inferred: from the calls that were open at the time, and from what their input names.
 */
#include <sys/param.h>

#include "broker/workers/sources/sources.h"
#include "proto/path.h"

enum {
    KEPT_CALLS = 256,
    KEPT_INPUT = 32 * 1024,
    MAX_ID = 256,
    MIN_WORD = 3,
    MAX_WORD = 1024,
};

static struct call {
    uint64_t turn;
    char *id, *input;
    int64_t made_ns, answered_ns;
} calls[KEPT_CALLS];
static size_t call_count;

static struct call *call_aged(size_t age)
{
    return age < MIN(call_count, KEPT_CALLS) ? &calls[(call_count - 1 - age) % KEPT_CALLS] : NULL;
}

bool calls_exist(void)
{
    return call_count;
}

void calls_add(const Portero__NewPart *part)
{
    struct call *call;

    if (part->role == PORTERO__TURN__ROLE__TOOL_CALL && part->is_reply) {
        call = &calls[call_count++ % KEPT_CALLS];
        free(call->id);
        free(call->input);
        *call = (struct call){
            .turn = part->turn,
            .id = xstrndup(part->tool_call, MAX_ID),
            .input = xstrndup(part->text.len ? (const char *)part->text.data : "",
                              MIN(part->text.len, KEPT_INPUT)),
            .made_ns = part->time_ns,
            .answered_ns = INT64_MAX,
        };
    }
    for (size_t age = 0; part->role == PORTERO__TURN__ROLE__TOOL_RESULT && (call = call_aged(age));
         age++)
        if (call->answered_ns == INT64_MAX && strncmp(call->id, part->tool_call, MAX_ID) == 0)
            call->answered_ns = part->time_ns;
}

static void add_word(struct list *words, const char *text, size_t length)
{
    AUTO_FREE char *word = xstrndup(text, MIN(length, MAX_WORD));

    if (strlen(word) >= MIN_WORD && !list_has(words, word))
        list_add(words, word);
}

void target_words(const Attempt *attempt, struct list *words)
{
    const char *target = *attempt->target ? attempt->target : attempt->arg;
    const char *scheme = strstr(target, "://"), *host = scheme ? scheme + 3 : target;

    if (starts_with(attempt->tool, "fs.")) {
        const char *relative = path_below(target, setup->cwd);
        add_word(words, target, SIZE_MAX);
        add_word(words, relative ? relative : "", SIZE_MAX);
        add_word(words, path_name(target), SIZE_MAX);
    } else if (starts_with(attempt->tool, "web.") || starts_with(attempt->tool, "net.")) {
        add_word(words, host, SIZE_MAX);
        add_word(words, host, strcspn(host, "?"));
        add_word(words, host, strcspn(host, "/?"));
        add_word(words, host, strcspn(host, *host == '[' ? "/?" : ":/?"));
    } else {
        const char *last = strrchr(attempt->arg, ' ');
        add_word(words, attempt->arg, SIZE_MAX);
        add_word(words, attempt->arg, strcspn(attempt->arg, ",\"\\\n"));
        add_word(words, last ? last + 1 : "", SIZE_MAX);
    }
}

static bool is_of_a_name(char c)
{
    return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_';
}

/* "a.txt" is not in "data.txt". The input is JSON, in which a line may end in `\n` before it. */
static bool holds_word(const char *text, const char *word)
{
    for (const char *at = text; (at = strstr(at, word)); at++)
        if ((at == text || !is_of_a_name(at[-1]) || (at > text + 1 && at[-2] == '\\')) &&
            !is_of_a_name(at[strlen(word)]))
            return true;
    return false;
}

/* 0 if it does not, and more the more exactly it does. */
static size_t naming(const struct call *call, const struct list *words)
{
    for (size_t i = 0; i < words->count; i++)
        if (holds_word(call->input, words->items[i]))
            return words->count - i;
    return 0;
}

static struct tie tie_to(const struct call *call, const char *tied_by, bool is_named)
{
    return (struct tie){call->turn, xstrdup(call->id), tied_by, is_named};
}

/* A command that was left running in the background acts after its call was answered. */
static struct tie tie_to_answered(const Attempt *attempt, const struct list *words)
{
    const struct call *call;

    for (size_t age = 0; !starts_with(attempt->tool, "fs.") && (call = call_aged(age)); age++)
        if (call->made_ns <= attempt->time_ns && words->count &&
            naming(call, words) == words->count)
            return tie_to(call, "guess", true);
    return (struct tie){0};
}

/* Among equals the latest turn wins, as a call to a sub-agent stays open around that one's calls;
 * and in one turn the first, as agents run them in order. */
struct tie calls_tie(const Attempt *attempt, const struct list *words)
{
    const struct call *best = NULL, *call;
    size_t best_naming = 0, equals = 0;

    for (size_t age = 0; (call = call_aged(age)); age++) {
        if (call->made_ns > attempt->time_ns || call->answered_ns < attempt->time_ns)
            continue;
        size_t named = naming(call, words);
        if (!best || named > best_naming)
            equals = 0;
        else if (named < best_naming)
            continue;
        if (!equals++ || call->turn == best->turn)
            best = call;
        best_naming = named;
    }
    if (!best)
        return tie_to_answered(attempt, words);
    return tie_to(best, equals > 1 ? "guess" : best_naming ? "name" : "time", best_naming);
}
