/* Where change sets lie in the caller's own state folder, and how a path is captured into one.
 *
 *   changes/ID/source        whose changes these are; ID is a run's id, or stage-NAME
 *   changes/ID/objects/HEX   contents, by SHA-256
 *   changes/ID/log           a direct run: what each path was before it changed
 *   changes/ID/layers/       a staged run: what it wrote
 *   changes/ID/set           the change set, once the run has ended
 *   changes/ID/head          a summary of it
 *   changes/ID/plan.*        an apply or undo that is under way
 *   changes/ID/unrecorded    a record that the store has yet to take
 *   changes/pending/ID       marks a set whose run or plan has not been settled
 *
 * Whoever works on a set holds flock() on its folder. Names and contents are an agent's choice. */
#pragma once

#include "proto/changes.pb-c.h"
#include "proto/fault.h"

#define CHANGES_FOLDER "changes"
#define CHANGES_PENDING "pending"
#define CHANGES_STAGE_PREFIX "stage-"
#define CHANGES_NO_ROOM "it could not be kept" /* starts `not_kept` where storing failed */
#define CHANGES_MAX_FILE (UINT64_C(16) << 30)

typedef Portero__FileState FileState;
typedef Portero__Change Change;
typedef Portero__ChangeSet ChangeSet;
typedef Portero__ChangeSource ChangeSource;
#define FILE_TYPE(name) PORTERO__FILE_STATE__TYPE__##name

struct changes_bounds {
    uint64_t bytes; /* PORTERO_UNDO_MIB; with 0, direct runs keep no contents */
    uint64_t days;  /* PORTERO_UNDO_DAYS */
};

/* A value that is not a number counts as unset here; `portero run` refuses it. */
struct changes_bounds changes_bounds(char *const *environment);

char *changes_id(const char *run, const char *stage_name); /* the name may be NULL or "" */

/* Makes or reopens the set's folder, locks it, marks it pending and writes `source`. Returns the
 * folder, which holds the lock until it is closed. */
int changes_begin(int state, const ChangeSource *source, struct fault *fault);
int changes_write_source(int folder, const ChangeSource *source); /* anew; -1 with errno set */

/* What `name` in `folder`, or with "" `folder` itself, is now; no link is followed and only a
 * regular file is opened. A file of at most `most` bytes is hashed and, unless `set_folder` is -1,
 * stored there. Any other gets `not_kept`, but with `most` 0 that is left to the caller. Returns 0,
 * or -1 with errno set. */
int changes_capture(int set_folder, int folder, const char *name, uint64_t most, FileState **out);

/* The same for a file that is open, be it with O_PATH. */
int changes_capture_open(int set_folder, int at, uint64_t most, FileState **out);

/* Reads a file to its end, hashing it and, unless `to` is -1, copying it. Returns the size, or -1
 * with errno set: EFBIG if there are more than `most` bytes. */
int64_t changes_copy(int from, int to, uint64_t most, uint8_t sha256[32]);

char *changes_object_name(const FileState *state); /* within the set's folder */

/* These are freed like unpacked messages, with AUTO_MESSAGE. */
FileState *changes_state(Portero__FileState__Type type);
FileState *changes_state_copy(const FileState *state);
ChangeSet *changes_new_set(void);

/* Type, mode, target and contents; not the owner. UNKNOWN is the same as nothing. */
bool changes_same(const FileState *a, const FileState *b);

/* Both take the states. changes_add() drops them, and returns NULL, if they are the same. */
Change *changes_append(ChangeSet *set, const char *path, FileState *before, FileState *after);
Change *changes_add(ChangeSet *set, const char *path, FileState *before, FileState *after);
void changes_gap(ChangeSet *set, const char *format, ...) PRINTF(2, 3);

/* The folder that holds `relative`, as O_PATH, and the last component in *name. A link or ".." on
 * the way fails. Returns -1 with errno set. */
int changes_open_parent(int root, const char *relative, const char **name);

/* Removes a tree of any depth and any modes, following no link. A missing one is no error. */
int changes_remove_tree(int folder, const char *name);
