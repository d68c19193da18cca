#include "broker/launcher/programs/rules.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "broker/launcher/programs/lines.h"
#include "broker/launcher/programs/settings.h"
#include "proto/io.h"
#include "proto/path.h"

#define BLANKS " \t"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* A last word that ends in "..." may be repeated. */
static const struct {
    const char *name, *usage;
} keywords[] = {
    [RULE_IF] = {"if", "PATH..."},
    [RULE_SHOW] = {"show", "PATH..."},
    [RULE_PROGRAM] = {"program", "PATH..."},
    [RULE_HIDE] = {"hide", "PATH..."},
    [RULE_REPLACE] = {"replace", "PATH PATH"},
    [RULE_LINK] = {"link", "PATH PATH"},
    [RULE_WRITE] = {"write", "PATH LINE..."},
    [RULE_KEEP] = {"keep", "NAME..."},
    [RULE_KEEP_USER] = {"keep-user", "NAME..."},
    [RULE_KEEP_PATH] = {"keep-path", "NAME..."},
    [RULE_SET] = {"set", "NAME VALUE"},
    [RULE_SET_NETWORK] = {"set-network", "VALUE NAME..."},
    [RULE_SETTINGS] = {"settings", "FORMAT PATH..."},
    [RULE_ALLOW] = {"allow", "KEY..."},
    [RULE_REPORT] = {"report", "KEY..."},
    [RULE_VENV] = {"venv", "PATH..."},
    [RULE_UNTRUSTED] = {"untrusted", "FOLDER..."},
    [RULE_SECRET] = {"secret", "FILE..."},
    [RULE_DEFAULT] = {"default", "NAME PATH"},
};

/* Words are parted by blanks, unless they are in double quotes. "#" starts a comment. */
static int split(const char *line, struct list *words, struct fault *fault)
{
    while (*(line += strspn(line, BLANKS)) && *line != '#') {
        bool quoted = *line == '"';
        size_t length = strcspn(line += quoted, quoted ? "\"" : BLANKS);
        if (quoted && !line[length])
            return fail(fault, "a quote is not closed");
        list_take(words, xstrndup(line, length));
        line += length + quoted;
    }
    return 0;
}

static int check_word(const char *kind, const char *word, struct fault *fault)
{
    if (starts_with(kind, "PATH") && *word != '/' && *word != '$' && !starts_with(word, "~/"))
        return fail(fault, "the path \"%s\" must start with /, ~/ or a $VARIABLE", word);
    if (starts_with(kind, "NAME") && (!*word || word[strspn(word, NAME_LETTERS "*")]))
        return fail(fault, "\"%s\" is not the name of a variable", word);
    if (starts_with(kind, "FORMAT") && !settings_knows_format(word))
        return fail(fault, "\"%s\" is not a format; there are ini, toml, yaml and xml", word);
    for (const char *at = word; (at = strchr(at, '$')); at += 2)
        if (at[1] != '$' && at[1] != '_' && !isalpha((uint8_t)at[1]))
            return fail(fault, "in \"%s\", write a variable as $NAME, or a dollar sign as $$",
                        word);
    return 0;
}

static int check_words(const struct rule *rule, struct fault *fault)
{
    const char *usage = keywords[rule->keyword].usage, *second = strchr(usage, ' ');
    size_t wanted = second ? 2 : 1, count = rule->words.count;

    if (count < wanted || (count > wanted && !ends_with(usage, "...")))
        return fail(fault, "write it as `%s %s`, with double quotes around a word that has blanks",
                    keywords[rule->keyword].name, usage);
    for (size_t i = 0; i < count; i++)
        if (check_word(i && second ? second + 1 : usage, rule->words.items[i], fault) < 0)
            return -1;
    return 0;
}

static struct rule *add_rule(struct program_rules *rules, enum keyword keyword)
{
    struct rule *rule = APPEND(rules->items, rules->count);

    rule->keyword = keyword;
    return rule;
}

static int parse_section(struct program_rules *rules, char *line, struct fault *fault)
{
    char *end = strrchr(line, ']');
    const char *after = end ? end + 1 + strspn(end + 1, BLANKS) : NULL;

    if (!after || (*after && *after != '#'))
        return fail(fault, "a section's line must end with ]");
    *end = '\0';
    return split(line + 1, &add_rule(rules, RULE_SECTION)->words, fault);
}

static int parse_line(struct program_rules *rules, char *line, struct fault *fault)
{
    line += strspn(line, BLANKS);
    if (!*line || *line == '#')
        return 0;
    if (*line == '[')
        return parse_section(rules, line, fault);

    const char *name = strsep(&line, BLANKS);
    enum keyword last = rules->items[rules->count - 1].keyword, keyword = RULE_IF;
    while (keyword < COUNT(keywords) && !equal(name, keywords[keyword].name))
        keyword++;
    if (keyword == COUNT(keywords))
        return fail(fault, "\"%s\" is not a rule; docs/programs.md lists them", name);
    if ((keyword == RULE_ALLOW || keyword == RULE_REPORT) && last != RULE_SETTINGS &&
        last != RULE_ALLOW && last != RULE_REPORT)
        return fail(fault, "`%s` must follow a `settings` line", name);
    struct rule *rule = add_rule(rules, keyword);
    return split(line ? line : "", &rule->words, fault) < 0 ? -1 : check_words(rule, fault);
}

int rules_parse(struct program_rules *rules, const char *name, const struct buf *text,
                struct fault *fault)
{
    AUTO_FREE char *copy = xstrdup(after_byte_order_mark(buf_text(text)));
    char *rest = copy;
    struct fault cause;

    if (strlen(buf_text(text)) != text->length)
        return fail(fault, "%s is not UTF-8 text; save it as that", name);
    add_rule(rules, RULE_SECTION);
    for (size_t number = 1; rest; number++)
        if (parse_line(rules, take_line(&rest), &cause) < 0)
            return fail(fault, "%s, line %zu: %s", name, number, cause.text);
    return 0;
}

static int load_file(struct program_rules *rules, const char *path, bool roots_only,
                     struct fault *fault)
{
    AUTO_BUF struct buf text = BUF(RULES_MAX_SIZE);
    struct stat status, etc;

    if (stat(path, &status) < 0 || read_file(AT_FDCWD, path, &text) < 0)
        return fail_errno(fault, "cannot read the rules in %s (a file of at most 256 KiB)", path);
    /* In a container, the owner of /etc may appear under another uid than 0. */
    if (roots_only && (stat("/etc", &etc) < 0 || status.st_uid != etc.st_uid ||
                       status.st_mode & (S_IWGRP | S_IWOTH)))
        return fail(fault, "only root may be able to write %s; chown root and chmod go-w it", path);
    list_add(&rules->files, path);
    return rules_parse(rules, path, &text, fault);
}

static int is_rule_file(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && ends_with(entry->d_name, ".conf");
}

int rules_load(struct program_rules *rules, const char *folder, bool roots_only,
               struct fault *fault)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_rule_file, alphasort), result = 0;

    if (count < 0 && errno != ENOENT && errno != ENOTDIR && errno != EACCES)
        return fail_errno(fault, "cannot list the rules in %s", folder);
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *path = path_join(folder, entries[i]->d_name);
        if (result == 0)
            result = load_file(rules, path, roots_only, fault);
        free(entries[i]);
    }
    free(entries);
    return result;
}

void rules_free(struct program_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        list_free(&rules->items[i].words);
    free(rules->items);
    list_free(&rules->files);
    *rules = (struct program_rules){0};
}

char *rule_expand(const char *word, bool is_pattern,
                  const char *(*lookup)(const char *name, void *context), void *context)
{
    AUTO_BUF struct buf out = BUF(64 * KIB);
    AUTO_FREE char *spelt = starts_with(word, "~/") ? xformat("$HOME%s", word + 1) : xstrdup(word);

    for (const char *at = spelt; *at;) {
        size_t plain = strcspn(at, "$");
        buf_add(&out, at, plain);
        if (!*(at += plain))
            break;
        AUTO_FREE char *name = xstrndup(at + 1, strspn(at + 1, NAME_LETTERS));
        const char *value = *name ? lookup(name, context) : "$";
        if (!value || !*value)
            return NULL;
        for (; *value; value++) {
            if (is_pattern && strchr("*?[]{},\\", *value))
                buf_add_byte(&out, '\\');
            buf_add_byte(&out, (uint8_t)*value);
        }
        at += 1 + (*name ? strlen(name) : at[1] == '$');
    }
    return out.failed ? NULL : xstrdup(buf_text(&out));
}
