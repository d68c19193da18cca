#include "broker/policy/pattern.h"

#include <fnmatch.h>

#include "proto/path.h"

static const char special[] = "*?[]\\";

static bool is_literal(const char *glob)
{
    return !strpbrk(glob, special);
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
