/* Mounts as descriptors, and the launcher's two mount namespaces: a private copy of the host's,
 * which stays as it is, and the template namespace, where scopes get their masks. */
#pragma once

#include <sys/types.h>

#include "proto/fault.h"
#include "proto/io.h"

enum {
    MAX_IDMAPS = 16
};

struct mounts {
    int host, templates; /* the namespaces */
    int current;         /* the one that this process is in */
    int tmpfs;           /* a tmpfs in the template namespace, for templates and masks */
    unsigned next_name;
    int mask_files; /* the folder in which masks are made */
    int masks;      /* a read-only mount of the masks, of which every mask is a clone */

    /* Started by root, the capsule has a uid of its own, and scopes are idmapped to it. */
    bool idmapped;
    uid_t capsule_uid;
    gid_t capsule_gid;
    struct idmap {
        uid_t uid;
        gid_t gid;
        int namespace;
    } idmaps[MAX_IDMAPS];
    size_t idmap_count;
};

/* The caller has set the capsule's ids, and is in its private copy of the host's namespace. */
int mounts_open(struct mounts *mounts, struct fault *fault);

/* A mount can be cloned or mounted on only from within its namespace. Dies on failure. */
void mounts_enter(struct mounts *mounts, int namespace);
/* Returns to the host's. Entering a handed-out tree's namespace makes an agent's folder this
 * process's root, so no path may be looked up until this is called. Keeps errno. */
void mounts_leave(struct mounts *mounts);

/* Opens a path for mounting or cloning, following no link, not even at its end. */
int mount_locate(int folder, const char *path);

/* A detached copy of what `at` names, with all that is mounted below it. */
int mount_clone(int at, bool read_only);
int mount_clone_inert(int at, bool read_only); /* also nosuid and nodev */
/* The same, read-only and without what is mounted below it, masks included. */
int mount_clone_alone(int at);
int mount_attach(int tree, int at);
int mount_set_read_only(int at, bool read_only, bool recursive);

/* A detached copy of a host path, nosuid and nodev. Under root and with `own`, it appears as the
 * capsule's own. */
int mounts_clone_host(struct mounts *mounts, const char *path, bool read_only, bool own,
                      struct fault *fault);

/* Attaches a detached tree in the template namespace, where it can be cloned again. `tree` stays
 * its root. */
int mounts_keep(struct mounts *mounts, int tree);

bool mounts_is_mask(const struct mounts *mounts, int at);

#define MASK_TEXT "# This file is hidden by Portero.\n"

/* A detached mask for what `at` names: unreadable, or for a file with a `text_size` other than 0,
 * MASK_TEXT padded or shortened to that. Such a mask has the sticky bit, by which git's filter
 * knows it. */
int mounts_mask(struct mounts *mounts, int at, size_t text_size);
