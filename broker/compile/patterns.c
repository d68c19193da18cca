/* Compiles patterns, and builds their sieve. Pure; patterns may be anyone's. */
#include "broker/compile/patterns.h"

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
    size_t size = *at == '[' ? strcspn(at + 1, "[]\\!^-") : 0;
    return size && at[size + 1] == ']' ? size : 0;
}

/* Marks each byte that the part of a glob at `at` may match. */
static void mark_bytes(uint64_t table[256], const char *at, uint64_t bit)
{
    size_t size = class_size(at);

    for (size_t i = size ? 1 : 0; i <= size; i++)
        table[(uint8_t)at[i]] |= bit;
    for (size_t i = 0; !size && strchr(GLOB_SPECIAL, *at) && i < 256; i++)
        table[i] |= bit;
}

static void sieve_add_glob(struct sieve *sieve, const char *glob, uint64_t bit)
{
    const char *last = glob + strlen(glob) - 1, *at = glob + strcspn(glob, "[\\");

    for (size_t size; (size = class_size(at)); at += strcspn(at, "[\\")) {
        last = at + size + 1 == last ? at : last;
        at += size + 2;
    }
    if (strchr(GLOB_SPECIAL, *last) && !class_size(last)) {
        mark_bytes(sieve->starts, glob, bit);
    } else {
        mark_bytes(sieve->first, glob, bit);
        mark_bytes(sieve->last, last, bit);
    }
}

void sieve_add(struct sieve *sieve, const struct pattern *pattern, size_t number)
{
    const struct list *parts = &pattern->parts;
    const char *name = parts->count ? parts->items[parts->count - 1] : NULL;
    uint64_t bit = SIEVE_BIT(number);

    if (!name) {
        sieve_add_name(sieve, path_name(pattern->base.path), "", bit);
        if (pattern->base.real)
            sieve_add_name(sieve, path_name(pattern->base.real), "", bit);
    } else if (glob_is_choice(name)) {
        while (*++name)
            name += sieve_add_name(sieve, name, ",}", bit);
    } else if (glob_is_literal(name)) {
        sieve_add_name(sieve, name, "", bit);
    } else {
        sieve_add_glob(sieve, name, bit);
    }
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
    sieve_add(&guards->sieve, &rule->pattern, guards->count - 1);
    return rule;
}

void guards_index(struct guards *guards)
{
    for (size_t i = 0; i < guards->count; i++)
        if (!guards->rules[i].pattern.parts.count)
            sieve_add(&guards->sieve, &guards->rules[i].pattern, i);
}
