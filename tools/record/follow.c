/* The store is closed between looks. An open one would stay the old file after a restore, and would
 * keep LMDB's lock table from being reset for the new one. */
#include "tools/record/follow.h"

#include <inttypes.h>
#include <poll.h>

#include "broker/query/remote.h"

enum {
    PAUSE_MS = 100
};

static int stale(struct fault *fault)
{
    fault->code = ESTALE;
    return -1;
}

/* Moves the follower on to the store's latest checkpoint, if that extends the one that it had. */
static int advance(struct follower *follower, struct fault *fault)
{
    struct store_status status;
    struct verifier verifier;
    struct checkpoint latest;

    if (reader_status(follower->reader, &status, fault) < 0)
        return -1;
    bool unchanged = equal(status.checkpoint, follower->status.checkpoint);
    follower->status = status;
    if (unchanged || !*status.key)
        return 0;
    if (verifier_parse(&verifier, status.key, fault) < 0 ||
        checkpoint_open(&latest, status.checkpoint, &verifier, fault) < 0)
        return -1;
    if (*follower->origin && !equal(follower->origin, verifier.name)) {
        fault_set(fault, 0, "the records so far came from another store, %s", follower->origin);
        return stale(fault);
    }
    int extends = remote_in_use() ? remote_has_tree(follower->tree, fault)
                                  : reader_has_tree(follower->reader, follower->tree, fault);
    if (extends == 0) {
        fault_set(fault, 0,
                  "the store was cut or restored from a backup: it no longer holds the %" PRIu64
                  " records that it held",
                  follower->tree.size);
        return stale(fault);
    }
    if (extends < 0)
        return -1;
    memcpy(follower->origin, verifier.name, sizeof(follower->origin));
    follower->tree = latest;
    return 0;
}

/* Returns as a step does. After remote_survive_loss(), losing the daemon only delays it. */
static int look(struct follower *follower, follow_step *step, void *context, struct fault *fault)
{
    if (remote_is_lost()) {
        follower->status = (struct store_status){0};
        if (!remote_reconnect())
            return step(follower, context, fault);
        complain("the system broker is back");
    }
    if (!follower->reader && !(follower->reader = open_reader(follower->arguments, fault)))
        return -1;
    int result = advance(follower, fault) < 0 ? -1 : step(follower, context, fault);
    if (!remote_is_lost())
        return result;
    complain("the system broker has closed the connection; waiting for it");
    return 1;
}

int follow(struct follower *follower, int output, follow_step *step, void *context,
           struct fault *fault)
{
    bool follows = flag(follower->arguments, "follow");

    for (;;) {
        int result = look(follower, step, context, fault);

        reader_close(&follower->reader);
        if (result <= 0 || (!follows && result != FOLLOW_UNFINISHED))
            return result < 0 ? -1 : 0;
        if (poll(&(struct pollfd){.fd = output}, 1, PAUSE_MS) > 0)
            return 1;
    }
}
