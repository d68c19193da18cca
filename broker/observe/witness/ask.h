/* `ask` for ordinary programs: their call is held while a person is asked. The witness still grants
 * nothing. What the person adds is mounted or gets a listener, and the call is then judged anew. */
#pragma once

#include "broker/observe/witness/tracer.h"

enum {
    CALL_IS_HELD = -1 /* in place of an errno; witness_resume() follows, from the loop */
};

struct notification {
    WatchedCall *said;
    const char *exe; /* may be NULL */
    struct witness *witness;
    enum git_verdict {
        GIT_UNASKED,
        GIT_DECLINED,
        GIT_GOES_ON,
        GIT_ASKED,
    } git_verdicts[2]; /* on `to` and `from` */
};

/* Holds the call, unless the request is not one to ask about. `refusal` is its errno after a no. */
bool ask_person(struct capsule *capsule, struct notification *call, const struct request *request,
                int refusal);

/* From witness.c. The second takes the call. */
bool witness_call_waits(const struct notification *call);
void witness_resume(struct notification *call, bool approved, int refusal);
