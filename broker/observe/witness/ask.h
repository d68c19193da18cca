/* `ask` for ordinary programs: their call is held while a person is asked. The witness still grants
 * nothing. What the person adds is mounted or gets a listener, and the call is then judged anew. */
#pragma once

#include "broker/observe/witness/tracer.h"

enum {
    CALL_IS_HELD = -1 /* in place of an errno; witness_resume() follows, from the loop */
};

/* Holds the call, unless the request is not one to ask about. `refusal` is its errno after a no. */
bool ask_person(struct capsule *capsule, struct notification *call, const struct request *request,
                int refusal);

/* From witness.c. The second takes the call. */
bool witness_call_waits(const struct capsule *capsule, const struct notification *call);
void witness_resume(const struct capsule *capsule, struct notification *call, bool approved,
                    int refusal);
