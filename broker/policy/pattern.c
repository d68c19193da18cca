#include "broker/policy/pattern.h"

#include <fnmatch.h>
#include <limits.h>

#include "proto/path.h"

static const char special[] = "*?[]\\";

static bool is_literal(const char *glob)
{
    return !strpbrk(glob, special);
}

#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"

/* A $ is common in real names ($RECYCLE.BIN, $id.tsx, A$B.class), so only these count: ${...},
 * $(...), a whole name in capitals, and the variables that usually make up paths. */
static bool is_variable(const char *text, const char *dollar)
{
    static const char *const usual[] = {"HOME", "USER", "PWD", "TMPDIR"};
    const char *name = dollar + 1;
    size_t length = strspn(name, UPPER LOWER DIGITS);

    if (*name == '{' || *name == '(')
        return strchr(name, *name == '{' ? '}' : ')');
    for (size_t i = 0; i < COUNT(usual); i++)
        if (length == strlen(usual[i]) && starts_with(name, usual[i]))
            return true;
    return (dollar == text || dollar[-1] == '/') && strspn(name, UPPER) &&
           strspn(name, UPPER DIGITS) == strcspn(name, "/");
}

/* "Smith, John.pdf" and "*,v" are names; "*.pem, *.key", "a.txt, b.txt" and "*.a *.b" are not. */
static bool is_separator(const char *text, const char *at)
{
    const char *next = at + 1 + strspn(at + 1, " "), *name = at;

    if (*at != ',')
        return *at == '\n' || (strchr(" ;|", *at) && starts_with(next, "*.") &&
                               memmem(text, (size_t)(at - text), "*.", 2));
    while (name > text && name[-1] != '/')
        name--;
    return (*next && strchr("*.~/!", *next)) || (name == at && at > text) ||
           (at[1] == ' ' && name + strcspn(name, ".*") < at);
}

static bool is_permission_rule(const char *text)
{
    static const char *const tools[] = {"Read(", "Edit(", "Write(", "MultiEdit(", "NotebookEdit(",
                                        "Glob(", "Grep(", "Bash(",  "WebFetch("};

    for (size_t i = 0; i < COUNT(tools); i++)
        if (starts_with(text, tools[i]) && ends_with(text, ")"))
            return true;
    return false;
}

const char *pattern_misreading(const char *text)
{
    text += text[0] == '!';
    if (is_permission_rule(text))
        return "this is a rule of Claude Code's; write only the path between the brackets, or "
               "convert the settings with `portero import claude`";
    for (const char *at = text; *at; at += at[0] == '\\' && at[1] ? 2 : 1) {
        if (*at == '$' && is_variable(text, at))
            return "variables are not expanded; write ~/ for the home folder, or else the path "
                   "itself, and put a backslash before a plain $";
        if (is_separator(text, at))
            return "it looks like several; write each as a string of its own, and put a backslash "
                   "before a comma or space that is part of a name";
    }
    return NULL;
}

const char *pattern_problem(const char *text)
{
    AUTO_FREE char *slashed = xformat("/%s/", text + (text[0] == '!'));
    const char *brace = strchr(text, '{');

    if (strlen(text) >= PATH_MAX)
        return "it is too long";
    if (!slashed[1 + strspn(slashed + 1, "/")])
        return "it names nothing";
    if (text[0] == ' ' || (ends_with(text, " ") && !ends_with(text, "\\ ")))
        return "it starts or ends with a space; remove that, or put a backslash before it";
    if (strstr(slashed, "/../"))
        return "\"..\" cannot appear in it; start it with ~/ or // to reach outside the project";
    if (slashed[1] == '~' && slashed[2] != '/')
        return "only ~/ stands for a home folder; put a backslash before a plain ~";
    if (brace && (brace == text || brace[-1] != '\\') && strchr(brace, ',') && strchr(brace, '}'))
        return "braces are not expanded; write one pattern for each choice";
    for (const char *at = text; *at; at++) {
        if (*at == '[' && !memchr(at + 1, ']', strcspn(at + 1, "/")))
            return "its [ is never closed; put a backslash before a plain [";
        if (*at == '\\' && (!*++at || !strchr("*?[]\\!#~{}$,;|( ", *at)))
            return "a backslash only goes before a special character; separate folders with /";
    }
    return pattern_misreading(text);
}

void pattern_compile(struct pattern *pattern, const char *root, const char *text, bool follow)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *base = root ? xstrdup(root) : NULL;

    *pattern = (struct pattern){.only_folders = ends_with(text, "/")};
    if (!root)
        list_add(&pattern->parts, "**");
    for (char *rest = copy; rest;) {
        const char *part = strsep(&rest, "/");
        size_t count = pattern->parts.count;
        if (!*part || equal(part, ".") ||
            (count && equal(part, "**") && equal(pattern->parts.items[count - 1], "**")))
            continue;
        if (follow && count == 0 && is_literal(part)) {
            AUTO_FREE char *parent = base;
            base = path_join(parent, part);
        } else {
            list_add(&pattern->parts, part);
        }
    }
    if (pattern->parts.count && equal(pattern->parts.items[pattern->parts.count - 1], "**"))
        list_add(&pattern->parts, "*");
    if (base)
        pattern->base = (struct scope){.written = xstrdup(base), .path = base, .optional = true};
}

void pattern_free(struct pattern *pattern)
{
    free(pattern->base.written);
    free(pattern->base.path);
    free(pattern->base.real);
    list_free(&pattern->parts);
}

static bool name_matches(const char *glob, const char *name)
{
    if (is_literal(glob))
        return equal(glob, name);
    if (glob[0] == '*' && is_literal(glob + 1))
        return ends_with(name, glob + 1);
    return fnmatch(glob, name, 0) == 0;
}

/* Only the latest "**" is ever retried, which is enough and keeps the work polynomial. */
static bool parts_match(const struct list *parts, const char *path)
{
    AUTO_FREE char *names = xstrdup(path);
    const char *name = names, *end = names + (*path ? strlen(path) + 1 : 0), *retry = NULL;
    size_t part = 0, retry_part = 0;

    for (char *slash = names; (slash = strchr(slash, '/'));)
        *slash++ = '\0';
    while (name < end) {
        if (part < parts->count && equal(parts->items[part], "**")) {
            retry = name;
            retry_part = ++part;
        } else if (part < parts->count && name_matches(parts->items[part], name)) {
            name += strlen(name) + 1;
            part++;
        } else if (retry) {
            name = retry += strlen(retry) + 1;
            part = retry_part;
        } else {
            return false;
        }
    }
    return part == parts->count;
}

static bool matches_from(const struct pattern *pattern, const char *root, const char *path)
{
    const char *rest = root ? path_below(path, root) : NULL;
    return rest && (pattern->parts.count ? parts_match(&pattern->parts, rest) : !*rest);
}

bool pattern_matches(const struct pattern *pattern, const char *path, const char *name,
                     bool is_folder)
{
    const struct list *parts = &pattern->parts;

    if (is_folder ? pattern->only_files : pattern->only_folders)
        return false;
    if (parts->count && !name_matches(parts->items[parts->count - 1], name))
        return false;
    if (!pattern->base.path)
        return matches_from(pattern, "/", path);
    return matches_from(pattern, pattern->base.path, path) ||
           matches_from(pattern, pattern->base.real, path);
}

bool pattern_may_match_below(const struct pattern *pattern, const char *folder)
{
    const char *roots[] = {pattern->base.path, pattern->base.real};

    for (size_t i = 0; i < COUNT(roots) && roots[i]; i++)
        if (path_below(roots[i], folder) || (pattern->parts.count && path_below(folder, roots[i])))
            return true;
    return !pattern->base.path;
}

static void set_bits(uint64_t *table, size_t from, size_t to, uint64_t bit)
{
    for (size_t i = from; i <= to; i++)
        table[i] |= bit;
}

static void sieve_add_name(struct sieve *sieve, const char *name, bool is_glob, uint64_t bit)
{
    size_t length = strlen(name), slot = length < 63 ? length : 63;
    uint8_t first = (uint8_t)name[0], last = (uint8_t)name[length ? length - 1 : 0];
    bool any_first = is_glob && strchr(special, first), any_last = is_glob && strchr(special, last);

    set_bits(sieve->first, any_first ? 0 : first, any_first ? 255 : first, bit);
    set_bits(sieve->last, any_last ? 0 : last, any_last ? 255 : last, bit);
    set_bits(sieve->length, is_glob ? 0 : slot, is_glob ? 63 : slot, bit);
}

void sieve_add(struct sieve *sieve, const struct pattern *pattern, size_t number)
{
    uint64_t bit = UINT64_C(1) << (number % 64);

    if (pattern->parts.count) {
        const char *glob = pattern->parts.items[pattern->parts.count - 1];
        sieve_add_name(sieve, glob, !is_literal(glob), bit);
        return;
    }
    sieve_add_name(sieve, path_name(pattern->base.path), false, bit);
    if (pattern->base.real)
        sieve_add_name(sieve, path_name(pattern->base.real), false, bit);
}
