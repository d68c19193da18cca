/* Each of these can be right, so the loader takes it and only `portero check` speaks up. */
#include "tools/check/doubts.h"

#include "broker/policy/match.h"
#include "tools/grant/flags.h"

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
    for (size_t i = 0; i < argv->count && !command_is_line(argv); i++) {
        const char *word = argv->items[i];
        bool is_glob = entry->tool == TOOL_TERMINAL_RUN && strchr(word, '*') && !equal(word, "*");
        if (is_glob || starts_with(word, "~/") || starts_with(word, "$HOME/") ||
            starts_with(word, "${HOME}/"))
            add_doubt(doubts, xformat("%s: \"%.200s\" is taken literally; %s", entry->name, word,
                                      is_glob ? "only \"*\" alone is a wildcard, for one argument"
                                              : "no shell expands it, so write the whole path"));
    }
}

static bool is_among(const char *word, const char *const *words)
{
    while (*words && !equal(*words, word))
        words++;
    return *words;
}

static void doubt_shell(const struct grant_entry *entry, const struct list *argv,
                        struct list *doubts)
{
    static const char *const operators[] = {"|", "||", "&&", ">", ">>", "<", "2>&1", NULL};

    for (size_t i = 1; i < argv->count; i++)
        if (is_among(argv->items[i], operators))
            add_doubt(doubts,
                      xformat("%s: \"%s\" is passed as an argument, since no shell runs the "
                              "command",
                              entry->name, argv->items[i]));
}

/* An exception that is too narrow forbids less than it seems to. */
static void doubt_exception(const struct list *argv, struct list *doubts)
{
    AUTO_FREE char *line = words_join(argv, " ");

    if (!list_has(argv, "..."))
        add_doubt(doubts,
                  xformat("except \"%.200s\" forbids that very command, and not the same with "
                          "more arguments; for those, end it with \"...\"",
                          line));
    for (size_t i = 1; !equal(argv->items[0], "...") && i < argv->count; i++)
        if (strstr(argv->items[i], " -"))
            add_doubt(doubts,
                      xformat("except: \"%.200s\" is one argument with a space in it; if you "
                              "mean several, write each by itself",
                              argv->items[i]));
}

static void doubt_network(const struct grant_entry *entry, struct list *doubts)
{
    static const char *const methods[] = {"GET",       "HEAD",    "POST",   "PUT",   "PATCH",
                                          "DELETE",    "OPTIONS", "TRACE",  "QUERY", "PROPFIND",
                                          "PROPPATCH", "MKCOL",   "COPY",   "MOVE",  "LOCK",
                                          "UNLOCK",    "REPORT",  "SEARCH", "PURGE", NULL};
    static const char *const words[] = {"all", "any", "none", "internet", NULL};

    for (size_t i = 0; i < entry->methods.count; i++)
        if (!is_among(entry->methods.items[i], methods))
            add_doubt(doubts, xformat("%s: %s is no usual method; is it misspelt?", entry->name,
                                      entry->methods.items[i]));
    for (size_t i = 0; i < entry->endpoint_count; i++) {
        const struct endpoint *endpoint = &entry->endpoints[i];
        const char *colon = endpoint->prefix ? strrchr(endpoint->prefix, ':') : NULL;
        if (endpoint->host && is_among(endpoint->host, words))
            add_doubt(doubts, xformat("%s: \"%s\" is taken as the name of one host", entry->name,
                                      endpoint->written));
        if (colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")])
            add_doubt(doubts,
                      xformat("%s: in \"%.200s\", %s is part of the path; a port goes right "
                              "after the host",
                              entry->name, endpoint->written, colon));
    }
    if (entry->smtp && ends_with(entry->smtp, starts_with(entry->smtp, "smtps:") ? ":587" : ":465"))
        add_doubt(doubts, xformat("%s: port 465 usually takes smtps://, and port 587 smtp://",
                                  entry->name));
}

static void doubt_hosts_as_files(const char *key, const struct list *patterns, struct list *doubts)
{
    for (size_t i = 0; i < patterns->count; i++) {
        const char *text = patterns->items[i];
        if (!strchr(text, '/') && (host_is_address(text) || ends_with(text, ".com") ||
                                   ends_with(text, ".net") || ends_with(text, ".io")))
            add_doubt(doubts,
                      xformat("%s \"%.200s\" names files, not a host; to forbid a host, list it "
                              "under \"except\" in the entry that allows it",
                              key, text));
    }
}

static void doubt_variables(const struct list *names, struct list *doubts)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (variable_is_capsules_own(name))
            add_doubt(doubts,
                      xformat("env: %.200s is not passed in, since the capsule has its own", name));
    }
}

void grant_doubts(const struct grant *grant, struct list *doubts)
{
    doubt_patterns("deny", &grant->deny, doubts);
    doubt_patterns("protect", &grant->protect, doubts);
    doubt_hosts_as_files("deny", &grant->deny, doubts);
    doubt_variables(&grant->env, doubts);
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        doubt_words(entry, &entry->command, doubts);
        for (size_t j = 0; j < entry->command_count; j++)
            doubt_words(entry, &entry->commands[j], doubts);
        for (size_t j = 0; entry->except && j < entry->except->command_count; j++)
            doubt_words(entry, &entry->except->commands[j], doubts);
        for (size_t j = 0; j < entry->command_count; j++)
            doubt_shell(entry, &entry->commands[j], doubts);
        for (size_t j = 0; entry->except && j < entry->except->command_count; j++)
            doubt_exception(&entry->except->commands[j], doubts);
        doubt_shell(entry, &entry->command, doubts);
        doubt_network(entry, doubts);
        if (entry->jail)
            grant_doubts(entry->jail, doubts);
    }
}
