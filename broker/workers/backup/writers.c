#include "broker/workers/backup/writers.h"

#include <sys/inotify.h>

#include "broker/workers/backup/log.h"
#include "broker/workers/backup/scopes.h"
#include "proto/path.h"

enum {
    COUNTED = IN_CLOSE_WRITE | IN_MOVE | IN_DELETE,
    MAX_WATCHES = 2048, /* the user's editor needs watches too; half may go to new folders */
};

static int events = -1;
static char *folders[MAX_WATCHES + 1]; /* by watch descriptor */
static int last_watch;

void writers_begin(void)
{
    events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
}

void writers_watch_around(const char *path)
{
    AUTO_FREE char *folder = path_parent(path);
    const struct logged *logged = log_find(folder);
    int most = logged && logged->was_absent ? MAX_WATCHES / 2 : MAX_WATCHES;
    const char *name;
    AUTO_CLOSE int parent = last_watch < most ? scopes_open_parent(path, &name) : -1;

    if (parent < 0 || !*name)
        return;
    AUTO_FREE char *link = xformat("/proc/self/fd/%d", parent);
    /* The kernel merges equal events that follow one another. IN_MODIFY keeps two closes apart. */
    int watch = inotify_add_watch(events, link, COUNTED | IN_MODIFY | IN_EXCL_UNLINK);
    if (watch < 0 || watch > MAX_WATCHES)
        return;
    free(folders[watch]);
    folders[watch] = take_pointer(&folder);
    if (watch > last_watch)
        last_watch = watch;
}

void writers_forget_below(const char *folder)
{
    for (int watch = 0; watch <= last_watch; watch++)
        if (folders[watch] && path_below(folders[watch], folder))
            free(take_pointer(&folders[watch]));
}

static void count(const struct inotify_event *event)
{
    if (!(event->mask & COUNTED) || !event->len || event->wd > last_watch || !folders[event->wd])
        return;
    AUTO_FREE char *path = path_join(folders[event->wd], event->name);
    struct logged *logged = log_find(path);

    if (logged)
        logged->seen++;
}

void writers_count(void)
{
    _Alignas(struct inotify_event) char block[16 * KIB];

    for (ssize_t length; (length = read(events, block, sizeof(block))) > 0;) {
        for (const char *at = block; at < block + length;) {
            const struct inotify_event *event = (const void *)at;
            count(event);
            at += sizeof(*event) + event->len;
        }
    }
}
