#include "broker/query/owners.h"

#include <search.h>

struct owner {
    char *run;
    int64_t uid;
};

static int compare_runs(const void *left, const void *right)
{
    return strcmp(((const struct owner *)left)->run, ((const struct owner *)right)->run);
}

static bool note_uid(void *uid, const Record *record)
{
    if (record->start)
        *(int64_t *)uid = record->start->uid;
    return false;
}

/* What was not found is not remembered, as the run may be about to start. */
int64_t owners_find(struct owners *owners, struct reader *reader, const char *run)
{
    struct owner **known = tfind(&(struct owner){(char *)run, -1}, &owners->tree, compare_runs);
    int64_t uid = -1;

    if (known || !*run)
        return known ? (*known)->uid : -1;
    reader_query(reader, &(struct query){.run = run, .kind = KIND(START), .limit = 1}, note_uid,
                 &uid, &(struct fault){0});
    if (uid >= 0) {
        struct owner *owner = xcalloc(1, sizeof(*owner));
        *owner = (struct owner){xstrdup(run), uid};
        if (!tsearch(owner, &owners->tree, compare_runs))
            die("out of memory");
    }
    return uid;
}

static void owner_free(void *owner)
{
    free(((struct owner *)owner)->run);
    free(owner);
}

void owners_free(struct owners *owners)
{
    tdestroy(take_pointer(&owners->tree), owner_free);
}
