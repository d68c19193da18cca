/* Working out what an apply or an undo would do to the host as it is now. Changes nothing there. */
#pragma once

#include "tools/changes/writer.h"

/* Absolute paths from the command line; with none, all are meant. */
bool paths_select(const struct list *paths, const char *path);

enum standing {
    STANDING_READY,    /* the host has what the change starts from */
    STANDING_DONE,     /* it has what the change leads to */
    STANDING_CONFLICT, /* it has something else */
};

/* `now`, unless NULL, gets what the host has, or NULL if that cannot be seen. */
enum standing plan_standing(const struct set *set, const Change *change, const FileState *from,
                            const FileState *to, FileState **now);

/* Adds what a folder holds on the host beyond the set's own paths. */
void plan_strangers(const struct set *set, const char *folder, struct list *paths);

struct request {
    bool is_undo;
    struct list paths;
    const ChangeSet *since; /* undo --since: each `before` is where its path is to go back to */
};

struct verdict {
    ChangePlan *plan;
    struct list conflicts, held, left; /* lines for a person */
    size_t settled;                    /* paths that needed no step */
};

void verdict_free(struct verdict *verdict);
#define AUTO_VERDICT __attribute__((cleanup(verdict_free)))

/* Also brings `set->list`, in memory, to what it is once the plan has been carried out. */
void plan_make(struct set *set, const struct request *request, struct verdict *verdict);
