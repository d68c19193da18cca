/* One change set, open and locked, and the files that say where it stands. */
#pragma once

#include "proto/buf.h"
#include "proto/wire.h"
#include "tools/sets.h"

#define SET_FILE "set"
#define TYPE_IS(state, name) ((state)->type == FILE_TYPE(name))

struct set {
    int changes; /* the folder of all sets; borrowed */
    int folder;  /* -1 if the run changed nothing */
    char *id;
    ChangeSource *source;
    ChangeSet *list; /* NULL until a run's set is completed; may grow by changes_append() */
};

#define SET_CLOSED(all) ((struct set){.changes = (all), .folder = -1})
void set_close(struct set *set);
#define AUTO_SET __attribute__((cleanup(set_close)))

/* Locks the set, waiting up to `patience_ms` for whoever holds it, and reads what it has so far.
 * The fault's code is ENOENT if there is no such set, and EWOULDBLOCK if it is in use. */
int set_open(struct set *set, const char *id, int patience_ms, struct fault *fault);
int set_reload(struct set *set, struct fault *fault);

/* Puts a synced file in the place of `name`. Returns 0, or -1 with errno set. */
int set_write(int folder, const char *name, const ProtobufCMessage *message);
bool set_has(const struct set *set, const char *name);

/* From here until set_tidy(), the next command will settle the set if this one dies. */
int set_mark_pending(const struct set *set, struct fault *fault);

/* For a set in which nothing is under way: writes its head, and removes what is of no more use,
 * which may be all of it. */
int set_tidy(struct set *set, struct fault *fault);

bool set_stages(const struct set *set, const Change *change); /* it takes an `apply` */
bool set_is_waiting(const struct set *set);

/* Puts a folder right before what it holds. */
void changes_sort(Change **changes, size_t count);
size_t changes_position(Change *const *sorted, size_t count, const char *path); /* or `count` */
Change *changes_find(Change *const *sorted, size_t count, const char *path);

/* Whether each change has both states, and a clean path within one of the source's scopes. */
bool changes_are_sound(const ChangeSource *source, Change *const *changes, size_t count);
bool source_covers(const ChangeSource *source, const char *path);

/* Relative to the run's folder when below it. Borrowed from `path`. */
const char *set_shown_path(const struct set *set, const char *path);

/* A kept file's contents, checked against their hash. Returns 0, or -1 with errno set. */
int set_read_object(const struct set *set, const FileState *state, struct buf *out);
int set_open_object(const struct set *set, const FileState *state);

/* Why the state cannot be put on the host, or NULL if it can. */
const char *state_obstacle(const FileState *state);
void state_replace(FileState **state, const FileState *with);
