/* What the tracer remembers of a calling thread, so as not to ask the kernel at each call. */
#pragma once

#include <pthread.h>

#include "capsule/watched.h"

#define REMEMBERS_MS 20 /* what only the host can change unseen */

enum {
    LINK_NAME = 48
};

struct caller {
    pthread_mutex_t lock;
    pid_t pid;
    int64_t now_ms; /* when it was taken */
    struct held_link {
        int descriptor, held;
    } links[3]; /* in /proc: the latest descriptor's, the working folder's and the program's */

    char *exe;
    int64_t exe_until_ms;
    uint64_t sites[CALL_CONNECTS + 1]; /* from which address it last made each kind of call */

    /* See way.h: where its latest path began, and the folder that it led to, by no link. */
    struct way {
        char *start, *folder;
        int descriptor; /* of the start: a handed-out tree has like names */
        int64_t until_ms;
        uint64_t namings;
        bool reads_pass; /* in that folder, but for names that a guard matches */
    } ways[2];           /* from a descriptor, and from elsewhere */
    char *made;          /* its latest new name, of which the backup may not have heard yet */
    bool just_made;      /* it has named no path since */
};

void callers_set_up(void);

/* Each that is taken must be given back. */
struct caller *caller_take(pid_t pid);
void caller_give_back(struct caller *caller);

void caller_note_call(struct caller *caller, enum call_effect effect, uint64_t site);
void caller_forget_program(struct caller *caller);

/* Each may be NULL. The first is borrowed, and holds for the call that was last noted. */
const char *caller_exe(struct caller *caller);
char *caller_read_exe(struct caller *caller);
char *caller_read_folder(struct caller *caller, int descriptor); /* or AT_FDCWD */

char *caller_link(const struct caller *caller, int descriptor, char name[LINK_NAME]);
