/* What any part may do to the run as a whole. */
#include "broker/core/run.h"

#include <stdarg.h>
#include <stdio.h>

#include "broker/core/journal.h"
#include "broker/core/launcher_link.h"
#include "broker/main/tables.h"
#include "proto/channel.h"

enum {
    MAX_CALLER_BACKLOG = 64 * 1024 * 1024
};

struct cutting {
    size_t unconfirmed;
    struct cut_waiter {
        void (*done)(void *context);
        void *context;
    } * waiters;
    size_t waiter_count;
};

struct event *run_watch(struct run *run, int fd, short what, event_callback_fn function,
                        void *argument, uint64_t milliseconds)
{
    struct timeval timeout = {(time_t)(milliseconds / 1000), (long)(milliseconds % 1000 * 1000)};
    struct event *event = event_new(run->base, fd, what, function, argument);

    if (!event || ((what || milliseconds) && event_add(event, milliseconds ? &timeout : NULL) < 0))
        die("cannot add to the event loop");
    return event;
}

void run_unwatch(struct event *event)
{
    AUTO_CLOSE UNUSED int fd = event_get_fd(event);
    event_free(event);
}

void run_later(struct run *run, event_callback_fn function, void *argument)
{
    if (event_base_once(run->base, -1, EV_TIMEOUT, function, argument, NULL) < 0)
        die("cannot add to the event loop");
}

void run_cut_done(struct run *run)
{
    struct cutting *cutting = run->cutting;

    if (--cutting->unconfirmed)
        return;
    struct cutting finished = *cutting;
    *cutting = (struct cutting){0};
    for (size_t i = 0; i < finished.waiter_count; i++)
        finished.waiters[i].done(finished.waiters[i].context);
    free(finished.waiters);
}

void run_cut(struct run *run, enum cut why, void (*done)(void *context), void *context)
{
    if (!run->cutting)
        run->cutting = xcalloc(1, sizeof(*run->cutting));
    struct cutting *cutting = run->cutting;

    if (done)
        *APPEND(cutting->waiters, cutting->waiter_count) = (struct cut_waiter){done, context};
    cutting->unconfirmed++;
    for (const struct part *const *part = parts; *part; part++) {
        if ((*part)->cut) {
            cutting->unconfirmed++;
            (*part)->cut(run, why);
        }
    }
    run_cut_done(run);
}

int run_revoke(struct run *run, const char *tool, const char *by, struct fault *fault)
{
    Portero__Record record = PORTERO__RECORD__INIT;
    bool had_read = !is_revoked(&run->state, "fs.read"),
         had_write = !is_revoked(&run->state, "fs.write");
    int result = 0;

    if (!tool)
        run->state.all_revoked = true;
    else if (!list_has(&run->state.revoked, tool))
        list_add(&run->state.revoked, tool);
    record.kind = PORTERO__RECORD__KIND__REVOKE;
    record.tool = wire_bytes(tool);
    record.approver = by ? (char *)by : "";
    journal_commit(run, &record, NULL, NULL);

    bool loses_read = had_read && is_revoked(&run->state, "fs.read");
    if (loses_read || (had_write && is_revoked(&run->state, "fs.write"))) {
        AUTO_MESSAGE void *done = launcher_ask(run, ORDER(detach, DETACH, loses_read), NULL, fault);
        result = done ? 0 : -1;
    }
    attempts_reconsider(run);
    run_cut(run, CUT_REVOKED, NULL, NULL);
    return result;
}

void run_end(struct run *run, int status, const char *error)
{
    if (run->ending)
        return;
    run->ending = true;
    run->status = status;
    run->error = error ? xstrdup(error) : NULL;
    if (run->agent)
        capsule_kill(run->agent);
}

static void tell_caller(struct run *run, Portero__ToCaller__BodyCase what, const char *text)
{
    Portero__ToCaller message = PORTERO__TO_CALLER__INIT;

    message.body_case = what;
    message.notice = (char *)text; /* every string of the message shares this place */
    if (channel_backlog(run->to_caller) < MAX_CALLER_BACKLOG)
        channel_send(run->to_caller, &message.base, NULL, 0);
}

void run_notice(struct run *run, const char *format, ...)
{
    char text[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    tell_caller(run, PORTERO__TO_CALLER__BODY_NOTICE, text);
}

void run_status_line(struct run *run, const char *json)
{
    tell_caller(run, PORTERO__TO_CALLER__BODY_STATUS_LINE, json);
}
