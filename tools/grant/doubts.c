/* Each of these can be right, so the loader takes it and only `portero check` speaks up. */
#include "tools/grant/doubts.h"

#include "broker/policy/match.h"

/* Takes the text. A jail repeats the patterns that it inherits. */
static void add_doubt(struct list *doubts, char *text)
{
    if (list_has(doubts, text))
        free(text);
    else
        list_take(doubts, text);
}

static void doubt_patterns(const char *key, const struct list *patterns, struct list *doubts)
{
    for (size_t i = 0; i < patterns->count; i++) {
        const char *text = patterns->items[i], *comma = strstr(text, ", ");
        if (comma && (comma == text || comma[-1] != '\\'))
            add_doubt(doubts, xformat("%s \"%.200s\" is one name with a comma in it; if you mean "
                                      "several, write each as a string of its own",
                                      key, text));
    }
}

static void doubt_words(const struct grant_entry *entry, const struct list *argv,
                        struct list *doubts)
{
    for (size_t i = 0; i < argv->count && !command_line_glob(argv); i++) {
        const char *word = argv->items[i];
        bool is_glob = entry->tool == TOOL_TERMINAL_RUN && strchr(word, '*') && !equal(word, "*");
        if (is_glob || starts_with(word, "~/") || starts_with(word, "$HOME/") ||
            starts_with(word, "${HOME}/"))
            add_doubt(doubts, xformat("%s: \"%.200s\" is taken literally; %s", entry->name, word,
                                      is_glob ? "only \"*\" alone is a wildcard, for one argument"
                                              : "no shell expands it, so write the whole path"));
    }
}

void grant_doubts(const struct grant *grant, struct list *doubts)
{
    doubt_patterns("deny", &grant->deny, doubts);
    doubt_patterns("protect", &grant->protect, doubts);
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        doubt_words(entry, &entry->command, doubts);
        for (size_t j = 0; j < entry->command_count; j++)
            doubt_words(entry, &entry->commands[j], doubts);
        for (size_t j = 0; entry->except && j < entry->except->command_count; j++)
            doubt_words(entry, &entry->except->commands[j], doubts);
        if (entry->jail)
            grant_doubts(entry->jail, doubts);
    }
}
