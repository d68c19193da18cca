/* Bash(command). Claude Code matches the command's text, where "*" is any characters. A grant
 * allows lists of whole arguments, and only its `except` can match text. */
#include "broker/policy/request.h"
#include "tools/import/import.h"

const char command_caveat[] =
    "it holds for terminal.run only: inside the capsule a program can start any other";

/* Splits as a shell would. Returns false if the command needs one. */
static bool split_words(const char *text, struct list *words)
{
    while (*(text += strspn(text, " \t"))) {
        AUTO_BUF struct buf word = BUF(MIB);
        char quote = '\0';
        for (; *text && (quote || !strchr(" \t", *text)); text++) {
            if (quote != '\'' && strchr(quote ? "$`\\" : "$`\\|&;<>()\n", *text))
                return false;
            if (quote ? *text == quote : *text == '"' || *text == '\'')
                quote = (char)(quote ? '\0' : *text);
            else
                buf_add_byte(&word, (uint8_t)*text);
        }
        if (quote || (!words->count && (!word.length || strpbrk(buf_text(&word), " ="))))
            return false;
        list_add(words, buf_text(&word));
    }
    return words->count && !list_has(words, "...");
}

/* How many words come before the first with a wildcard. */
static size_t count_plain(const struct list *words)
{
    size_t count = 0;

    while (count < words->count && !strchr(words->items[count], '*'))
        count++;
    return count;
}

/* Whether its only wildcard ends a word, as in "git push*". */
static bool is_word_prefix(const struct list *words)
{
    const char *last = words->items[words->count - 1];
    return count_plain(words) == words->count - 1 && last[0] != '*' && !strchr(last, '*')[1];
}

/* Whether it has no wildcard, or only a last one for any further arguments. */
static bool is_exact(const struct list *words)
{
    size_t plain = count_plain(words);
    return plain == words->count || (plain == words->count - 1 && equal(words->items[plain], "*"));
}

/* The words before the first wildcard, and then any further arguments. */
static json_t *leading_words(const struct list *words)
{
    AUTO_DOCUMENT json_t *holder = document_made(json_object());
    size_t plain = count_plain(words);

    for (size_t i = 0; i < plain; i++)
        document_append(holder, "argv", document_string(words->items[i]));
    if (is_word_prefix(words)) {
        AUTO_FREE char *word = xstrndup(words->items[plain], strlen(words->items[plain]) - 1);
        if (equal(word, "..."))
            return NULL;
        document_append(holder, "argv", document_string(word));
    }
    if (plain < words->count)
        document_append(holder, "argv", document_string("..."));
    return json_incref(json_object_get(holder, "argv"));
}

/* Each wildcard that is a whole word takes one argument, and a last one at least one. */
static json_t *word_for_word(const struct list *words)
{
    AUTO_DOCUMENT json_t *holder = document_made(json_object());

    for (size_t i = 0; i < words->count; i++) {
        if (strchr(words->items[i], '*') && !equal(words->items[i], "*"))
            return NULL;
        document_append(holder, "argv", document_string(words->items[i]));
    }
    if (equal(words->items[words->count - 1], "*"))
        document_append(holder, "argv", document_string("..."));
    return json_incref(json_object_get(holder, "argv"));
}

/* With `longer`, the last wildcard must make its word longer. */
static json_t *line_pattern(const struct list *words, bool longer)
{
    AUTO_FREE char *line = words_join(words, " ");
    AUTO_BUF struct buf glob = BUF(4 * MIB);
    json_t *object = document_made(json_object());

    for (const char *at = line; *at; at++)
        buf_format(&glob, "%s%c", strchr("?[\\", *at) ? "\\" : longer && !at[1] ? "[! ]" : "", *at);
    if (ends_with(line, " "))
        buf_add_byte(&glob, '*'); /* a grant refuses a line that ends with a space */
    document_set(object, "line", document_string(buf_text(&glob)));
    return object;
}

static void add_command(struct import *import, json_t *taken, bool excepts)
{
    AUTO_DOCUMENT json_t *item = taken;
    bool waits = import->stance == STANCE_ASK || import->ask_all[TOOL_TERMINAL_RUN];

    if (!item) {
        report(import, FATE_UNSUPPORTED, "terminal.run allows only whole arguments");
        return;
    }
    AUTO_FREE char *shown = document_dump(item, false);
    if (excepts)
        document_append(import->except, "commands", json_incref(item));
    else
        draft_item(import, TOOL_TERMINAL_RUN, waits, json_incref(item));
    report_difference(import, command_caveat);
    report(import, FATE_CHANGED, "terminal.run %s%s%s", excepts ? "except " : "", shown,
           waits && !excepts ? " with approval" : "");
}

static void import_ask(struct import *import, const struct list *words)
{
    bool refuses = !is_exact(words) && !is_word_prefix(words) && !count_plain(words);

    if (is_word_prefix(words)) {
        document_append(import->except, "commands", line_pattern(words, true));
        report_difference(import, "a longer word cannot wait for approval, so it is refused");
    } else if (!is_exact(words)) {
        report_difference(import, refuses ? "only whole arguments can wait for approval"
                                          : "that takes in all that follows the first wildcard");
    }
    add_command(import, refuses ? line_pattern(words, false) : leading_words(words), refuses);
}

/* Claude Code compares the text before ":*" as it is, with no wildcard, and all spaces count. */
static bool matches_nothing(const char *specifier)
{
    size_t length = strlen(specifier);

    if (ends_with(specifier, ":*") && strcspn(specifier, "*") < length - 1)
        return true;
    return specifier[0] == ' ' || ends_with(specifier, " ") || ends_with(specifier, " :*") ||
           strstr(specifier, "  ") || strchr(specifier, '\t');
}

void command_rule_import(struct import *import, const char *specifier)
{
    AUTO_FREE char *text = xstrdup(specifier);
    AUTO_LIST struct list words = {0};

    if (ends_with(text, ":*"))
        text[strlen(text) - 2] = ' ';
    if (equal(specifier, ":*") || (import->stance == STANCE_ALLOW && matches_nothing(specifier)))
        report(import, FATE_UNSUPPORTED, "Claude Code matches no ordinary command with it");
    else if (!split_words(text, &words))
        report(import, FATE_UNSUPPORTED, "terminal.run matches arguments, and runs no shell");
    else if (import->stance == STANCE_DENY)
        add_command(import, is_exact(&words) ? leading_words(&words) : line_pattern(&words, false),
                    true);
    else if (import->stance == STANCE_ASK)
        import_ask(import, &words);
    else if (strchr(text, '*') && strpbrk(strchr(text, '*'), "'\""))
        report(import, FATE_UNSUPPORTED, "terminal.run allows only whole arguments");
    else if (is_exact(&words) || is_word_prefix(&words))
        add_command(import, leading_words(&words), false);
    else
        add_command(import, word_for_word(&words), false);
}
