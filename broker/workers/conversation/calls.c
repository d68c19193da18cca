#include "broker/workers/conversation/calls.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    KEPT_CALLS = 512,
    NAME_SIZE = 256,
};

static struct call {
    char id[NAME_SIZE], name[NAME_SIZE];
    uint64_t turn;
    bool awaits_by_name;
} calls[KEPT_CALLS];
static uint64_t count;

static const struct call *add(const struct part *part, uint64_t turn)
{
    struct call *call = &calls[count++ % KEPT_CALLS];

    *call = (struct call){.turn = turn, .awaits_by_name = !*part->id};
    snprintf(call->name, NAME_SIZE, "%s", part->name);
    if (*part->id)
        snprintf(call->id, NAME_SIZE, "%s", part->id);
    else
        snprintf(call->id, NAME_SIZE, "portero-%" PRIu64 "-%" PRIu64, turn, count);
    return call;
}

/* By its id; or else the first that is unanswered, of the latest turn that has one. */
static const struct call *find(const struct part *result)
{
    struct call *found = NULL;

    for (uint64_t back = 1; back <= count && back <= KEPT_CALLS; back++) {
        struct call *call = &calls[(count - back) % KEPT_CALLS];
        if (equal(call->id, result->id))
            return call;
        if (call->awaits_by_name && equal(call->name, result->name) &&
            (!found || found->turn == call->turn))
            found = call;
    }
    if (found)
        found->awaits_by_name = false;
    return found;
}

void calls_pair(struct part *part, uint64_t turn)
{
    const struct call *call = part->role == ROLE(TOOL_CALL)     ? add(part, turn)
                              : part->role == ROLE(TOOL_RESULT) ? find(part)
                                                                : NULL;
    if (call) {
        part->id = call->id;
        part->name = call->name;
    }
}

void calls_clear(void)
{
    count = 0;
}
