/* The walk queues each folder's names. In a large tree a second thread starts on the queue at once,
 * and the walking one joins in when it is done. */
#include "broker/launcher/privileged.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "broker/launcher/mounts.h"
#include "proto/buf.h"
#include "proto/path.h"

enum {
    WORTH_A_THREAD = 1000
};

struct folder {
    STAILQ_ENTRY(folder) link;
    char *path;
    struct buf names; /* each with its NUL */
};

struct candidates {
    struct folder *filling;
    size_t name_count;
    pthread_t helper;
    bool has_helper;
    struct list found_by_helper;

    pthread_mutex_t lock; /* of what follows */
    pthread_cond_t changed;
    STAILQ_HEAD(, folder) queue;
    bool complete;
};

static void check_folder(const struct folder *folder, struct list *found)
{
    AUTO_CLOSE int at = mount_locate(AT_FDCWD, folder->path);
    const char *names = buf_text(&folder->names);
    struct stat status = {0};

    for (const char *name = names; name < names + folder->names.length; name += strlen(name) + 1) {
        bool unknown = fstatat(at, name, &status, AT_SYMLINK_NOFOLLOW) < 0;
        if (unknown ? errno == ENOENT : !(status.st_mode & (S_ISUID | S_ISGID | 0111)))
            continue;
        AUTO_FREE char *path = path_join(folder->path, name);
        if (unknown || status.st_mode & (S_ISUID | S_ISGID) ||
            lgetxattr(path, "security.capability", NULL, 0) > 0)
            list_add(found, path);
    }
}

/* NULL once there will be no more. */
static struct folder *next_folder(struct candidates *candidates)
{
    struct folder *folder;

    pthread_mutex_lock(&candidates->lock);
    while (!(folder = STAILQ_FIRST(&candidates->queue)) && !candidates->complete)
        pthread_cond_wait(&candidates->changed, &candidates->lock);
    if (folder)
        STAILQ_REMOVE_HEAD(&candidates->queue, link);
    pthread_mutex_unlock(&candidates->lock);
    return folder;
}

static void check_queued(struct candidates *candidates, struct list *found)
{
    for (struct folder *folder; (folder = next_folder(candidates)); free(folder)) {
        check_folder(folder, found);
        free(folder->path);
        buf_free(&folder->names);
    }
}

static void *help(void *argument)
{
    struct candidates *candidates = argument;

    /* A thread that still shared the first when it had been joined would make the next setns fail.
     * Sharing the second makes each use of a descriptor dearer for both. */
    if (unshare(CLONE_FS | CLONE_FILES) == 0)
        check_queued(candidates, &candidates->found_by_helper);
    return NULL;
}

static void queue_filled(struct candidates *candidates, bool is_last)
{
    pthread_mutex_lock(&candidates->lock);
    if (candidates->filling)
        STAILQ_INSERT_TAIL(&candidates->queue, candidates->filling, link);
    candidates->filling = NULL;
    candidates->complete = is_last;
    pthread_mutex_unlock(&candidates->lock);
    pthread_cond_signal(&candidates->changed);
}

struct candidates *candidates_new(void)
{
    struct candidates *candidates = xcalloc(1, sizeof(*candidates));

    *candidates =
        (struct candidates){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&candidates->queue);
    return candidates;
}

void candidates_add(struct candidates *candidates, const char *path, const char *name)
{
    size_t length = (size_t)(name - path) - 1;
    struct folder *folder = candidates->filling;

    if (!folder || strncmp(folder->path, path, length) != 0 || folder->path[length]) {
        queue_filled(candidates, false);
        folder = candidates->filling = xcalloc(1, sizeof(*folder));
        *folder = (struct folder){.path = xstrndup(path, length), .names = BUF(SIZE_MAX / 2)};
    }
    if (!buf_add(&folder->names, name, strlen(name) + 1))
        die("out of memory");
    if (++candidates->name_count == WORTH_A_THREAD)
        candidates->has_helper = pthread_create(&candidates->helper, NULL, help, candidates) == 0;
}

void candidates_check(struct candidates *candidates, struct list *privileged)
{
    queue_filled(candidates, true);
    check_queued(candidates, privileged);
    if (candidates->has_helper)
        pthread_join(candidates->helper, NULL);
    for (size_t i = 0; i < candidates->found_by_helper.count; i++)
        list_add(privileged, candidates->found_by_helper.items[i]);
    list_free(&candidates->found_by_helper);
    free(candidates);
}
