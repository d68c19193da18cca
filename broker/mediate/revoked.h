/* For a tool's `cut`: whether a call that is under way must now end. */
#pragma once

#include "broker/core/call.h"

static inline bool call_is_revoked(const struct call *call)
{
    const struct run_state *state = &call->attempt.run->state;
    return state->all_revoked || tool_listed(&state->revoked, call->attempt.request.tool);
}
