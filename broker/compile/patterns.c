/* Compiles patterns, and builds their sieve. Pure; patterns may be anyone's. */
#include "broker/compile/patterns.h"

#include <ctype.h>

#include "proto/path.h"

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
        if (follow && count == 0 && glob_is_literal(part)) {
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

bool pattern_may_match_below(const struct pattern *pattern, const char *folder)
{
    const char *roots[] = {pattern->base.path, pattern->base.real};

    for (size_t i = 0; i < COUNT(roots) && roots[i]; i++)
        if (path_below(roots[i], folder) || (pattern->parts.count && path_below(folder, roots[i])))
            return true;
    return !pattern->base.path;
}

/* How many bytes the class at `at` lists, if it does no more than that, as "[aA]". Otherwise 0. */
static size_t class_size(const char *at)
{
    size_t size = strcspn(at + 1, "[]\\!^-");
    return size && at[size + 1] == ']' ? size : 0;
}

static bool is_one_letter(const char *class, size_t size)
{
    return size == 2 && isascii(class[1]) && isalpha(class[1]) && (class[1] ^ class[2]) == 0x20;
}

/* Copies the bytes that a glob fixes, but for case, with "*" for the rest. Returns the end. */
static char *outline(char *out, const char *glob)
{
    for (const char *at = glob; *at; at++) {
        size_t size = *at == '[' ? class_size(at) : 0;
        if (size) {
            *out++ = (char)(is_one_letter(at, size) ? at[1] : '*');
            at += size + 1;
        } else if (*at == '[' || (*at == '\\' && !*++at)) {
            return stpcpy(out, "*"); /* where such a class ends is for fnmatch() to say */
        } else {
            *out++ = (char)(*at == '?' ? '*' : *at);
        }
    }
    return out;
}

/* The longest fixed text in "/FOLDER/NAME/", where `folder` is literal or a glob. */
static char *key_of(const char *folder, bool is_glob, const char *name)
{
    AUTO_FREE char *text = xcalloc(strlen(folder) + strlen(name) + sizeof("///"), 1);
    char *end = stpcpy(text, "/");
    const char *best = "";

    end = is_glob ? outline(end, folder) : stpcpy(end, folder);
    stpcpy(outline(stpcpy(end, "/"), name), "/");
    for (char *rest = text, *run; (run = strsep(&rest, "*"));)
        best = strlen(run) >= strlen(best) ? run : best;
    return xstrdup(best);
}

static bool leads_to_another_name(const struct scope *base)
{
    return base->real && !equal(path_name(base->real), path_name(base->path));
}

struct list pattern_keys(const struct pattern *pattern)
{
    const struct scope *base = &pattern->base;
    char *const *parts = pattern->parts.items;
    size_t count = pattern->parts.count;
    struct list keys = {0};

    if (count && glob_is_choice(parts[count - 1])) {
        for (const char *name = parts[count - 1]; *++name; name += strcspn(name, ",}"))
            list_take(&keys, xformat("/%.*s/", (int)strcspn(name, ",}"), name));
    } else if (count > 1) {
        const char *folder = parts[count - 2];
        bool is_open = equal(folder, "**") || glob_is_choice(folder);
        list_take(&keys, key_of(is_open ? "*" : folder, true, parts[count - 1]));
    } else {
        for (int real = 0; real <= leads_to_another_name(base); real++) {
            const char *name = path_name(real ? base->real : base->path);
            list_take(&keys,
                      count ? key_of(*name ? name : "*", false, parts[0]) : xformat("/%s/", name));
        }
    }
    return keys;
}

static void index_rule(struct guards *guards, size_t number)
{
    AUTO_LIST struct list keys = pattern_keys(&guards->rules[number].pattern);

    for (size_t i = 0; i < keys.count; i++)
        sieve_add(&guards->sieve, keys.items[i], number);
}

struct guard_rule *guards_add(struct guards *guards, const char *root, const char *glob,
                              struct guard guard, bool negated)
{
    struct guard_rule *rule = APPEND(guards->rules, guards->count);

    /* An exception must not follow a link that an earlier run could have planted. */
    pattern_compile(&rule->pattern, root, glob, !negated);
    rule->root = root ? xstrdup(root) : NULL;
    rule->glob = xstrdup(glob);
    rule->negated = negated;
    rule->guard = guard;
    rule->guard.rule = xstrdup(guard.rule);
    index_rule(guards, guards->count - 1);
    return rule;
}

void guards_index(struct guards *guards)
{
    for (size_t i = 0; i < guards->count; i++)
        if (leads_to_another_name(&guards->rules[i].pattern.base))
            index_rule(guards, i);
}
