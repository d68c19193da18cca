/* Matches patterns. Pure; both patterns and paths may be anyone's. */
#include "broker/policy/pattern.h"

#include <fnmatch.h>

#include "proto/path.h"

bool glob_is_literal(const char *glob)
{
    return !strpbrk(glob, GLOB_SPECIAL);
}

/* "{a,b}" is either of two plain names. Only built-in rules have this form: in a grant's patterns,
 * pattern_problem() refuses it. */
bool glob_is_choice(const char *glob)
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
    if (glob_is_choice(glob))
        return choice_has(glob, name);
    if (glob_is_literal(glob))
        return equal(glob, name);
    if (glob[0] == '*' && glob_is_literal(glob + 1))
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
            if (part + 2 == parts->count)
                return name_matches(parts->items[part + 1], path_name(path));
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
