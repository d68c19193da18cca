/* Narrowing a live run, by a revocation or by the private mark. Both take effect on decisions at
 * once. What is under way is then cut, and this file knows when all of that has ended. */
#include "broker/core/private.h"

static size_t under_way;
static struct waiter {
    void (*done)(void *context);
    void *context;
} * waiters;
static size_t waiter_count;

void cut_begin(void)
{
    under_way++;
}

static void release_waiters(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    if (under_way)
        return;
    AUTO_FREE struct waiter *released = take_pointer(&waiters);
    size_t count = waiter_count;

    waiter_count = 0;
    for (size_t i = 0; i < count; i++)
        released[i].done(released[i].context);
}

void cut_done(void)
{
    if (--under_way == 0 && waiter_count)
        run_later(release_waiters, NULL);
}

bool cut_is_done(void)
{
    return under_way == 0;
}

void cut_await(void (*done)(void *context), void *context)
{
    if (under_way)
        *APPEND(waiters, waiter_count) = (struct waiter){done, context};
    else
        done(context);
}

static void cut_all(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    attempts_review();
    capsules_kill(true);
    EACH_PART (part)
        if ((*part)->narrowed)
            (*part)->narrowed();
    cut_done();
}

/* The mark comes in the middle of another request, so the cutting waits for the loop. */
void cut_for_mark(void)
{
    if (core.state.private_read)
        return;
    core.state.private_read = true;
    cut_begin();
    run_later(cut_all, NULL);
}

void run_revoke(const char *tool, const char *by, launcher_done *detached)
{
    Portero__Record record = PORTERO__RECORD__INIT;
    struct run_state *state = &core.state;
    bool had_read = !is_revoked(state, "fs.read"), had_write = !is_revoked(state, "fs.write");

    services.catch_up();
    if (!tool)
        state->all_revoked = true;
    else if (!list_has(&state->revoked, tool))
        list_add(&state->revoked, tool);
    record.kind = PORTERO__RECORD__KIND__REVOKE;
    record.tool = wire_bytes(tool);
    record.approver = (char *)by;
    journal_add(&record, RECORD_INSIST, 0, NULL, NULL);
    cut_begin();
    cut_all(-1, 0, NULL); /* first, as a file that a drop box has open keeps its mount writable */

    bool loses_read = had_read && is_revoked(state, "fs.read");
    if (loses_read || (had_write && is_revoked(state, "fs.write")))
        launcher_ask(ORDER(detach, DETACH, loses_read), detached, NULL);
}
