/* Adding to a live run what a person agreed to. The launcher mounts the path or makes the host's
 * listener, so that ordinary programs reach it too, and only then do decisions allow it. */
#include "broker/core/private.h"

static void on_widened(void *argument, const Portero__FromLauncher *answer UNUSED,
                       struct wire_fds *fds, const struct fault *fault)
{
    struct widening *widening = argument;

    services.catch_up();
    if (!fault && !(widening->allow && widening->allow->only_check))
        run_state_add(&core.state, widening->request);
    if (!fault && fds->count && core.agent) {
        capsule_add_listener(core.agent, &widening->listener, wire_fds_take(fds, 0));
        services.add_listener(core.agent);
    }
    widening->done(widening->context, fault);
}

void run_widen(struct widening *widening)
{
    const struct request *request = widening->request;
    Portero__Widen order = PORTERO__WIDEN__INIT;

    /* A revocation may have come while this was being recorded. */
    if (decide_continue(&core.state, request, &(struct decision){0}) == CUT_REVOKED) {
        widening->done(widening->context, &(struct fault){.text = "it was revoked meanwhile"});
        return;
    }
    order.allow = widening->allow;
    order.tool = request->tool;
    order.target = request->target;
    order.method = request->method;
    order.reads_too = request->reads_too;
    portero__listener__init(&widening->listener);
    if (core.agent && services.plan_listener(core.agent, request, &widening->listener))
        order.listener = &widening->listener;
    launcher_ask(ORDER(widen, WIDEN, &order), on_widened, widening);
}
