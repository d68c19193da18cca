/* Compiles and matches patterns. Pure; both patterns and paths may be anyone's. */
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

/* "{a,b}" is either of two plain names. Only built-in rules have this form: in a grant's patterns,
 * pattern_problem() refuses it. */
static bool is_choice(const char *glob)
{
    return glob[0] == '{' && strchr(glob, ',') && ends_with(glob, "}");
}

static bool choice_has(const char *choice, const char *name)
{
    for (size_t size; *++choice; choice += size)
        if ((size = strcspn(choice, ",}")) == strlen(name) && strncmp(choice, name, size) == 0)
            return true;
    return false;
}

static bool name_matches(const char *glob, const char *name)
{
    if (is_choice(glob))
        return choice_has(glob, name);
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
    for (size_t i = 0; !size && strchr(special, *at) && i < 256; i++)
        table[i] |= bit;
}

static void sieve_add_glob(struct sieve *sieve, const char *glob, uint64_t bit)
{
    const char *last = glob + strlen(glob) - 1, *at = glob + strcspn(glob, "[\\");

    for (size_t size; (size = class_size(at)); at += strcspn(at, "[\\")) {
        last = at + size + 1 == last ? at : last;
        at += size + 2;
    }
    if (strchr(special, *last) && !class_size(last)) {
        mark_bytes(sieve->starts, glob, bit);
    } else {
        mark_bytes(sieve->first, glob, bit);
        mark_bytes(sieve->last, last, bit);
    }
}

static uint32_t hash_name(const char *name, size_t length)
{
    uint32_t hash = 2166136261U; /* FNV-1a */

    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (uint8_t)name[i]) * 16777619U;
    return hash;
}

/* Returns the name's length. It ends at any byte of `ends`. */
static size_t sieve_add_name(struct sieve *sieve, const char *name, const char *ends, uint64_t bit)
{
    size_t length = strcspn(name, ends);
    uint32_t hash = hash_name(name, length);

    sieve->names[hash % SIEVE_SLOTS] |= bit;
    sieve->names[(hash >> 16) % SIEVE_SLOTS] |= bit;
    return length;
}

void sieve_add(struct sieve *sieve, const struct pattern *pattern, size_t number)
{
    const struct list *parts = &pattern->parts;
    const char *name = parts->count ? parts->items[parts->count - 1] : NULL;
    uint64_t bit = UINT64_C(1) << (number % 64);

    if (!name) {
        sieve_add_name(sieve, path_name(pattern->base.path), "", bit);
        if (pattern->base.real)
            sieve_add_name(sieve, path_name(pattern->base.real), "", bit);
    } else if (is_choice(name)) {
        while (*++name)
            name += sieve_add_name(sieve, name, ",}", bit);
    } else if (is_literal(name)) {
        sieve_add_name(sieve, name, "", bit);
    } else {
        sieve_add_glob(sieve, name, bit);
    }
}

uint64_t sieve_pass(const struct sieve *sieve, const char *name)
{
    size_t length = strlen(name);
    uint32_t hash = hash_name(name, length);

    return (sieve->names[hash % SIEVE_SLOTS] & sieve->names[(hash >> 16) % SIEVE_SLOTS]) |
           sieve->starts[(uint8_t)name[0]] |
           (sieve->first[(uint8_t)name[0]] & sieve->last[(uint8_t)name[length ? length - 1 : 0]]);
}
