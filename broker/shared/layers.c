#include "broker/shared/layers.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <time.h>

#include "proto/io.h"

StageLayout *layers_read_layout(int layers)
{
    AUTO_BUF struct buf bytes = BUF(64 * MIB);

    if (read_file(layers, LAYERS_LAYOUT, &bytes) < 0)
        return NULL;
    StageLayout *layout = portero__stage_layout__unpack(NULL, bytes.length, bytes.data);
    errno = EBADMSG;
    return layout;
}

static uint64_t mix(uint64_t state, uint64_t word)
{
    state = (state ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return state ^ state >> 29;
}

/* Called for every file of a project as a run starts, hence no cryptographic hash. A collision can
 * misjudge a conflict, and lets nothing out of the stage. Never 0, which marks a free slot. */
static uint64_t hash_path(const char *path)
{
    size_t length = strlen(path);
    uint64_t hash = mix(0, length), word;

    for (; length >= sizeof(word); path += sizeof(word), length -= sizeof(word)) {
        memcpy(&word, path, sizeof(word));
        hash = mix(mix(hash, word), 0);
    }
    while (length--)
        hash = mix(hash, (uint8_t)*path++);
    return hash ? hash : 1;
}

void notes_add(struct notes *notes, const char *path, uint64_t value, int64_t since_ns)
{
    *APPEND(notes->items, notes->count) = (struct note){hash_path(path), value, since_ns};
}

void notes_free(struct notes *notes)
{
    free(notes->items);
    *notes = (struct notes){0};
}

uint64_t note_signature(const struct stat *status)
{
    uint64_t signature = S_ISDIR(status->st_mode)
                             ? status->st_mode
                             : mix(mix(0, status->st_ino), (uint64_t)TIME_NS(status->st_ctim));

    return signature | UINT64_C(1) << 63;
}

char *note_key_of_contents(uint64_t size, int64_t mtime_ns)
{
    return xformat("%" PRIu64 " %" PRId64, size, mtime_ns);
}

static struct note *slot_of(const struct note_index *index, uint64_t hash)
{
    size_t at = hash & index->mask;

    while (index->slots[at].path_hash && index->slots[at].path_hash != hash)
        at = (at + 1) & index->mask;
    return &index->slots[at];
}

int note_index_load(struct note_index *index, int folder, const char *name)
{
    AUTO_BUF struct buf bytes = BUF(SIZE_MAX / 2);
    size_t size = 2;

    if (read_file(folder, name, &bytes) < 0 && errno != ENOENT)
        return -1;
    size_t count = bytes.length / sizeof(struct note);
    while (size < 2 * count)
        size *= 2;
    *index = (struct note_index){xcalloc(size, sizeof(struct note)), size - 1};
    for (size_t i = 0; i < count; i++) {
        struct note note;
        memcpy(&note, bytes.data + i * sizeof(note), sizeof(note));
        *slot_of(index, note.path_hash) = note;
    }
    return 0;
}

const struct note *note_index_find(const struct note_index *index, const char *path)
{
    const struct note *note = slot_of(index, hash_path(path));
    return note->path_hash ? note : NULL;
}

void note_index_free(struct note_index *index)
{
    free(take_pointer(&index->slots));
}

int folder_list(int folder, struct list *names)
{
    AUTO_CLOSE int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    const struct dirent *entry;

    if (!listing)
        return -1;
    take_fd(&fd);
    for (errno = 0; (entry = readdir(listing)); errno = 0)
        if (!equal(entry->d_name, ".") && !equal(entry->d_name, ".."))
            list_add(names, entry->d_name);
    int cause = errno;
    closedir(listing);
    errno = cause;
    return cause ? -1 : 0;
}

/* Some file systems keep whole seconds, or even pairs of them. */
bool changed_after(const struct stat *status, int64_t moment_ns)
{
    return TIME_NS(status->st_ctim) > moment_ns - (status->st_ctim.tv_nsec ? 0 : 2000000000);
}

int64_t clock_file_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return TIME_NS(now);
}
