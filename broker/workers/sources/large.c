/* Nobody sees which part of a large file a program reads, and all of it would flood the spool. So
 * the file stays open, and the places that name an attempt's target get snapshots when it is made.
 */
#include <sys/param.h>
#include <sys/stat.h>

#include "broker/workers/sources/sources.h"

enum {
    HELD_FILES = 32,
    REMEMBERED_WORDS = 64,
    BLOCK = 1024 * 1024,
    MAX_SEARCHED = 512 * 1024 * 1024, /* for one word, the newest files first */
    MARGIN = 16 * 1024,               /* of a window, on each side of its stretch */
    MAX_WINDOWS = 4,                  /* for one word in one file */
};

static struct held {
    struct snapshot what; /* its name is NULL in a free place */
    int fd;
    int64_t size;
    uint64_t searched[REMEMBERED_WORDS];
} files[HELD_FILES];
static size_t next;

static void release(struct held *file)
{
    if (file->what.name)
        close(file->fd);
    free(file->what.name);
    free(file->what.path);
    *file = (struct held){0};
}

void large_hold(const struct snapshot *what, int fd, int64_t size)
{
    struct held *file = &files[next++ % HELD_FILES];

    for (size_t i = 0; i < HELD_FILES; i++)
        if (&files[i] == file || (files[i].what.name && equal(files[i].what.name, what->name)))
            release(&files[i]);
    *file = (struct held){.what = *what, .fd = fd, .size = size};
    file->what.name = xstrdup(what->name);
    file->what.path = xstrdup(what->path);
    file->what.media_type = NULL;
}

/* Windows lie on a grid, so that another word in the same place finds the same snapshot. Returns
 * where its stretch ends. */
static int64_t take_window(const struct held *file, int64_t at)
{
    struct snapshot what = file->what;
    int64_t stretch = at - at % MARGIN, from = MAX(stretch - MARGIN, 0);
    uint8_t bytes[3 * MARGIN];
    ssize_t length = pread(file->fd, bytes, MIN(sizeof(bytes), (size_t)(file->size - from)), from);

    what.part_offset = (uint64_t)from;
    if (length > 0)
        intake_piece(&what, bytes, (size_t)length);
    return stretch + MARGIN;
}

static size_t search(const struct held *file, const char *word, size_t most)
{
    AUTO_FREE uint8_t *block = xreallocarray(NULL, BLOCK, 1);
    int64_t at = SOURCE_MAX_SIZE - MARGIN, end = MIN(file->size, (int64_t)most);
    size_t size = strlen(word);

    for (int windows = 0; at < end && windows < MAX_WINDOWS;) {
        ssize_t length = pread(file->fd, block, (size_t)MIN(BLOCK, end - at), at);
        const uint8_t *hit = length > 0 ? memmem(block, (size_t)length, word, size) : NULL;
        windows += hit != NULL;
        at = hit               ? take_window(file, at + (hit - block))
             : length == BLOCK ? at + BLOCK - MARGIN
                               : end;
    }
    return (size_t)MIN(at, end);
}

/* A log that has grown still holds what was read. One that was written over does not. */
static bool is_still_there(const struct held *file)
{
    struct stat status;

    return fstat(file->fd, &status) == 0 &&
           (status.st_size > file->size ||
            (status.st_size == file->size &&
             (TIME_NS(status.st_mtim) <= file->what.time_ns ||
              status.st_mtim.tv_sec > clock_wall_ns() / 1000000000)));
}

size_t large_search(const char *word, int64_t before_ns)
{
    uint64_t key = intake_key(word, strlen(word));
    size_t searched = 0;

    for (size_t age = 1; age <= MIN(next, HELD_FILES) && searched < MAX_SEARCHED; age++) {
        struct held *file = &files[(next - age) % HELD_FILES];
        uint64_t *known = &file->searched[key % REMEMBERED_WORDS];
        if (!file->what.name || file->what.time_ns >= before_ns || *known == key ||
            !is_still_there(file))
            continue;
        *known = key;
        searched += search(file, word, MAX_SEARCHED - searched);
    }
    return searched;
}
