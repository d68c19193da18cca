/* What any part may do to the run as a whole. */
#include <stdarg.h>
#include <stdio.h>

#include "broker/core/private.h"

enum {
    MAX_CALLER_BACKLOG = 64 * 1024 * 1024
};

struct core core = {.run.state = &core.state};

void run_set_timer(struct event *timer, uint64_t milliseconds)
{
    struct timeval timeout = {(time_t)(milliseconds / 1000), (long)(milliseconds % 1000 * 1000)};

    if (event_add(timer, &timeout) < 0)
        die("cannot add to the event loop");
}

struct event *run_watch(int fd, short what, event_callback_fn function, void *argument,
                        uint64_t milliseconds)
{
    struct event *event = event_new(core.run.base, fd, what, function, argument);

    if (!event || (what && !milliseconds && event_add(event, NULL) < 0))
        die("cannot add to the event loop");
    if (milliseconds)
        run_set_timer(event, milliseconds);
    return event;
}

void run_unwatch(struct event *event)
{
    AUTO_CLOSE UNUSED int fd = event_get_fd(event);
    event_free(event);
}

void run_later(event_callback_fn function, void *argument)
{
    if (event_base_once(core.run.base, -1, EV_TIMEOUT, function, argument, NULL) < 0)
        die("cannot add to the event loop");
}

void run_end(int status, const char *error)
{
    if (core.run.ending)
        return;
    core.run.ending = true;
    core.status = status;
    core.error = error ? xstrdup(error) : NULL;
    if (core.agent)
        capsule_kill(core.agent);
}

void run_fail(const char *error)
{
    run_end(EXIT_PORTERO, error);
    if (!core.error) {
        core.status = EXIT_PORTERO;
        core.error = xstrdup(error);
    } else if (!strstr(error, core.error)) {
        run_notice("%s", error);
    }
}

void run_tell_caller(const Portero__ToCaller *message)
{
    if (channel_backlog(core.caller) < MAX_CALLER_BACKLOG)
        channel_send(core.caller, &message->base, NULL, 0);
    else
        run_end(EXIT_PORTERO, "64 MiB of notices and status lines were left unread");
}

void run_note(Portero__Note *note)
{
    if (channel_backlog(core.caller) < MIB)
        run_tell_caller(TO_CALLER(note, NOTE, note));
}

void run_notice(const char *format, ...)
{
    char text[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    run_tell_caller(TO_CALLER(notice, NOTICE, text));
}
