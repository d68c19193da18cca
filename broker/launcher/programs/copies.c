/* A capsule's copy of a file of settings, and what a person is told of the part that is left out.
 */
#include <fcntl.h>

#include "broker/launcher/programs/finder.h"
#include "broker/policy/advice.h"
#include "proto/io.h"
#include "proto/path.h"

enum {
    MAX_SETTINGS = 256 * 1024
};

void copies_add_none(struct finder *finder, const char *inside)
{
    if (path_below(inside, finder->home))
        finder_add(finder, PROGRAM_STALE, inside, "");
}

static char *describe_dropped(const char *shown, const struct list *dropped)
{
    AUTO_BUF struct buf keys = BUF(64 * KIB);

    if (!dropped->count)
        return NULL;
    for (size_t i = 0; i < dropped->count; i++)
        buf_format(&keys, "%s%s", i ? ", " : "", dropped->items[i]);
    return xformat("%s came along without its credentials or other settings (%s); for a login, see "
                   "`portero secret --help`",
                   shown, buf_text(&keys));
}

/* A built-in rule hides the credentials in such a file. The grant's own rules hide all of it. */
static bool is_withheld(const struct grant *grant, const char *path)
{
    struct guard guard = guard_path(grant, path, false);

    return (guard.kind == GUARD_DENY && !guard.built_in) ||
           (path_is_granted(grant, path) && decide_mount(grant, path) == MOUNTED_NOT);
}

/* Returns why it cannot be read, or NULL. */
static const char *read_settings(const struct finder *finder, const char *real, struct buf *text)
{
    if (!real || finder_is_writable(finder, real))
        return "an agent could have chosen what it holds";
    if (read_file(AT_FDCWD, real, text) < 0 || strlen(buf_text(text)) != text->length)
        return "it is not readable UTF-8 text of at most 256 KiB";
    return NULL;
}

void copies_add(struct finder *finder, const char *path, const char *inside, const char *format,
                struct settings_filter *filter)
{
    const struct grant *grant = finder->grant;
    AUTO_WAY struct way way = finder_resolve(finder, "/", path, NULL);
    AUTO_FREE char *shown = advice_path(&grant->site, path);
    AUTO_BUF struct buf text = BUF(MAX_SETTINGS);

    if (is_withheld(grant, path) || (way.real && is_withheld(grant, way.real))) {
        copies_add_none(finder, inside);
        return;
    }
    const char *problem = read_settings(finder, way.real, &text);
    settings_filter(filter, format, problem ? "" : buf_text(&text));
    if (decide_mount(grant, inside) != MOUNTED_NOT) {
        if (filter->kept_count && guard_path(grant, inside, false).kind == GUARD_DENY)
            list_take(&finder->programs->notes,
                      xformat("%s did not come along, as it is hidden in a folder that is granted; "
                              "grant less than that folder",
                              shown));
    } else if (problem) {
        finder_add(finder, PROGRAM_FILE, inside, "")->note =
            xformat("%s did not come along: %s", shown, problem);
    } else if (filter->kept_count || finder_sees(finder, inside) ||
               !path_below(inside, finder->home)) {
        finder_add(finder, PROGRAM_FILE, inside, buf_text(&filter->kept))->note =
            describe_dropped(shown, &filter->dropped);
    } else {
        copies_add_none(finder, inside); /* so that the witness records a look for it */
    }
}
