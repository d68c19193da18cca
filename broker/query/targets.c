/* From a target as a person types it to the spellings under which it may be on record. A bare word
 * may be a file, a host or a database, so it stands for each. */
#include <limits.h>

#include "broker/query/filter.h"
#include "broker/shared/url.h"
#include "proto/path.h"

enum {
    MAX_LINKS = 40
};

static void add(struct list *targets, char *spelling)
{
    if (*spelling && !list_has(targets, spelling) && targets->count < MAX_TARGETS)
        list_take(targets, spelling);
    else
        free(spelling);
}

static char *without_last_slashes(char *text)
{
    for (size_t length = strlen(text); length > 1 && text[length - 1] == '/';)
        text[--length] = '\0';
    return text;
}

/* A whole site is also reached by a tunnel to its port. */
static int add_url(struct list *targets, const char *text, bool with_scheme, struct fault *fault)
{
    struct url url = {0};
    int result = url_parse(&url, text, fault);

    if (result == 0) {
        AUTO_FREE char *whole = url_text(&url);
        if (!url.query)
            without_last_slashes(whole);
        add(targets, xstrdup(with_scheme ? whole : strstr(whole, "//") + 2));
        if (with_scheme && !url.query && equal(url.path, "/"))
            add(targets, url_authority(&url));
    }
    url_free(&url);
    return result;
}

/* A URL on record has no default port. */
static void add_host(struct list *targets, const char *text)
{
    size_t length = strcspn(text, "/?");
    AUTO_FREE char *authority = xstrndup(text, length);
    bool plain = ends_with(authority, ":80");
    AUTO_FREE char *url = xformat("%s://%s", plain ? "http" : "https", text);

    add(targets, without_last_slashes(xstrdup(text)));
    add_url(targets, url, plain || ends_with(authority, ":443"), &(struct fault){0});
}

/* As realpath(), but what no longer exists stays as it is written. */
static char *resolve(const char *path, unsigned *links)
{
    char *real = realpath(path, NULL), link[PATH_MAX] = "";

    if (real || equal(path, "/"))
        return real ? real : xstrdup(path);
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *folder = resolve(parent, links);
    AUTO_FREE char *whole = path_join(folder, path_name(path));
    if (++*links > MAX_LINKS || readlink(whole, link, sizeof(link) - 1) <= 0) {
        --*links;
        return path_clean(take_pointer(&whole));
    }
    AUTO_FREE char *next = without_last_slashes(path_absolute(link, folder, NULL));
    return resolve(next, links);
}

/* A link stands for itself, as one that was made or removed, and for what it leads to. */
static void add_path(struct list *targets, const char *text, const char *cwd)
{
    AUTO_FREE char *path =
        without_last_slashes(path_absolute(text, cwd ? cwd : "", getenv("HOME")));

    if (*path != '/' || (!cwd && *text != '/' && *text != '~'))
        return;
    if (cwd) {
        AUTO_FREE char *parent = path_parent(path);
        AUTO_FREE char *folder = resolve(parent, &(unsigned){0});
        add(targets, resolve(path, &(unsigned){0}));
        add(targets, path_clean(path_join(folder, path_name(path))));
    }
    add(targets, path_clean(take_pointer(&path)));
}

int query_set_target(struct query *query, const char *text, const char *cwd, struct fault *fault)
{
    struct list *targets = &query->targets;

    list_free(targets);
    if (!strncasecmp(text, "http://", 7) || !strncasecmp(text, "https://", 8))
        return add_url(targets, text, true, fault);
    if (starts_with(text, "file:///") || starts_with(text, "unix:") || starts_with(text, "mailto:"))
        text = strchr(text, ':') + 1;
    if (!*text || strlen(text) >= PATH_MAX)
        return fail(fault, "a target is a path, a URL, a host or an address, of 1 to %d bytes",
                    PATH_MAX - 1);
    add_path(targets, text, cwd);
    if (*text != '/' && *text != '~')
        add_host(targets, text + (*text == '@'));
    if (!targets->count)
        add(targets, xstrdup(text));
    return 0;
}
