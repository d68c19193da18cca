/* The change sets in the caller's state folder, as far as `portero` itself needs them: listing
 * them, dropping old ones, and handing the rest to portero-changes. Nothing here touches a project.
 */
#pragma once

#include "broker/shared/changes.h"

#define SET_HEAD_FILE "head"
#define SETS_GIT_INDEX_FD 3 /* of `portero-changes finish` */

/* The folder of all sets, or -1 if there is none or it is not this user's. Makes nothing. */
int sets_open(void);

/* Adds the names in a folder below `changes`, but for "." and "..". */
void sets_names(int changes, const char *folder, struct list *names);

/* A packed message from a file. NULL with errno set: EBADMSG if it is damaged. */
void *sets_read(int folder, const char *name, const ProtobufCMessageDescriptor *type);

/* A set's folder, locked; or -1 with errno set: EWOULDBLOCK if another process works on it. */
int sets_lock(int changes, const char *id);

struct set_heads {
    struct set_head {
        char *id;
        Portero__ChangeHead *head;
    } * items; /* oldest first */
    size_t count;
};

void set_heads_read(int changes, struct set_heads *heads);
void set_heads_free(struct set_heads *heads);
#define AUTO_HEADS __attribute__((cleanup(set_heads_free)))

struct expiry {
    int64_t before_ns;   /* sets older than this go */
    uint64_t most_bytes; /* so do the oldest, but for the newest one, above this; 0 for no bound */
    bool dry_run;
    uint64_t sets, bytes; /* what went */
};

/* A stage that waits never goes, nor does a set that is in use. */
int sets_expire(int changes, struct expiry *expiry, struct fault *fault);

/* Has portero-changes complete or roll back whatever a killed command left. */
void sets_settle(void);
