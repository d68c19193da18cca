/* Finding the state folder and reporting failures, for the commands that act on live runs. */
#include "tools/live/live.h"

#include <stdio.h>

#include "broker/query/remote.h"
#include "proto/surroundings.h"

char *live_client(struct operator_client *client)
{
    struct fault fault;

    /* Only to explain: a capsule has no way to an operator socket in any case. */
    if (place_is_capsule()) {
        complain("this cannot be done in a capsule; a person does it outside");
        return NULL;
    }
    char *state = place_state(&fault);
    if (!state)
        live_failure(&fault);
    *client = (struct operator_client){.state_path = state};
    return state;
}

int live_usage(const char *usage, bool asked_for)
{
    fputs(usage, asked_for ? stdout : stderr);
    return asked_for ? 0 : EXIT_USAGE;
}

int live_note_unrecorded(int result)
{
    if (result > 0)
        complain("note: its record is still waiting for the store, and nothing that was approved "
                 "happens before that is written; `portero doctor` checks the store");
    return result;
}

void live_hint_system(void)
{
    if (!remote_in_use() && access(daemon_socket_path(), F_OK) == 0)
        complain("hint: this leaves out the system broker's runs; for those, add --system");
}

int live_failure(const struct fault *fault)
{
    complain("%s", fault->text);
    if (fault->code == ENOENT)
        live_hint_system();
    return 1;
}
