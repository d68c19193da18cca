/* What a stage keeps in its change set's folder. The launcher writes it, portero-changes reads it.
 *
 *   layers/layout           a StageLayout; written last, so a stage without one holds nothing
 *   layers/names            notes: what the host's scopes held when the latest run began
 *   layers/N/upper, work    the overlay of root N, or
 *   layers/N/copy           its copy
 *   layers/N/seen           notes: since when each path of the layer has hidden the host's
 *   layers/N/unread         notes: the files that a copy could not read, by path and by contents */
#pragma once

#include <sys/stat.h>

#include "proto/base.h"
#include "proto/stage.pb-c.h"

#define LAYERS_FOLDER "layers"
#define LAYERS_LAYOUT "layout"
#define LAYERS_NAMES "names"
#define LAYER_UPPER "upper"
#define LAYER_WORK "work"
#define LAYER_COPY "copy"
#define LAYER_REMOVED "removed" /* in a direct run, the copy once git has removed it */
#define LAYER_SEEN "seen"
#define LAYER_UNREAD "unread"

typedef Portero__StageLayout StageLayout;

static inline bool stage_name_is_valid(const char *name)
{
    size_t length =
        strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-");
    return length >= 1 && length <= 64 && !name[length];
}

/* NULL with errno set; ENOENT if there is none. */
StageLayout *layers_read_layout(int layers);

/* A file of notes is an array of these, in the host's byte order. */
struct note {
    uint64_t path_hash;
    /* In `names`, the inode's number. In `seen`, note_signature() of the layer's entry if that was
     * the same as the host's, else 0. */
    uint64_t value;
    int64_t since_ns; /* in `seen`: when the host's entry was last in sight; 0 if it still is */
};

struct notes {
    struct note *items;
    size_t count;
};

void notes_free(struct notes *notes);
void notes_add(struct notes *notes, const char *path, uint64_t value, int64_t since_ns);

enum {
    SIGNATURE_ABSENT = 1
};

/* Changes with any change to a file, as no process can set a ctime; and with a folder's mode. */
uint64_t note_signature(const struct stat *status);

/* In the place of a path, for a file that may have been renamed. The caller frees it. */
char *note_key_of_contents(uint64_t size, int64_t mtime_ns);

struct note_index {
    struct note *slots;
    size_t mask;
};

/* A missing file holds no notes. Returns 0, or -1 with errno set. */
int note_index_load(struct note_index *index, int folder, const char *name);
const struct note *note_index_find(const struct note_index *index, const char *path);
void note_index_free(struct note_index *index);

/* A folder's names without "." and "..". Returns 0, or -1 with errno set. */
int folder_list(int folder, struct list *names);

bool changed_after(const struct stat *status, int64_t moment_ns);
int64_t clock_file_ns(void); /* no file that changes from now on gets an earlier time */
