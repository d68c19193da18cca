/* Starting runs from the host, with `portero run --status-fd`, and answering their requests. */
#include <stdio.h>

#include "capsule/client/process.h"

struct portero_run {
    struct process process;
    bool system;
    char id[64], request[64];
    char error[sizeof(struct fault)];
};

portero_run *portero_run_start(const char *const *options, const char *const *command,
                               const int streams[3])
{
    const char *const *lists[] = {(const char *[]){"run", "--status-fd", "3", NULL}, options,
                                  (const char *[]){"--", NULL}, command};
    AUTO_FREE portero_run *run = calloc(1, sizeof(*run));

    if (!run || process_start(&run->process, lists, COUNT(lists), streams, PROCESS_STATUS_FD) < 0)
        return NULL;
    for (; options && *options; options++)
        run->system |= equal(*options, "--system");
    return take_pointer(&run);
}

/* Copies the id that follows `opening` in an event. Ids need no escapes. */
static void take_id(char id[64], const char *event, const char *opening)
{
    const char *at = event ? strstr(event, opening) : NULL;

    at = at ? at + strlen(opening) : "";
    snprintf(id, 64, "%.*s", (int)strcspn(at, "\""), at);
}

const char *portero_run_next_event(portero_run *run)
{
    static const char approval[] = "{\"event\":\"approval\",\"id\":\"";
    const char *event = process_next_line(&run->process);

    if (!*run->id)
        take_id(run->id, event, "\"run\":\"");
    take_id(run->request, event && starts_with(event, approval) ? event : NULL, approval);
    return event;
}

const char *portero_run_id(portero_run *run)
{
    if (!*run->id && !run->process.handed_out)
        take_id(run->id, process_peek_line(&run->process), "\"run\":\"");
    return *run->id ? run->id : NULL;
}

pid_t portero_run_pid(const portero_run *run)
{
    return run->process.pid;
}

int portero_run_finish(portero_run *run)
{
    AUTO_FREE portero_run *finished = run;

    return process_finish(&finished->process);
}

const char *portero_run_request(portero_run *run)
{
    return *run->request ? run->request : NULL;
}

static int answer(portero_run *run, const char *verb, const char *request, const char *approver,
                  const char *reason)
{
    AUTO_BUF struct buf by = BUF(SIZE_MAX), why = BUF(SIZE_MAX);
    portero_query *query = NULL;

    /* Each is one word with its option, so that no text is taken for another option. */
    if (buf_format(&by, "--approver=%s", approver ? approver : "") &&
        buf_format(&why, "--reason=%s", reason ? reason : ""))
        query = query_start((const char *[]){verb, run->system ? "--system" : NULL, NULL},
                            (const char *[]){buf_text(&by), buf_text(&why), "--", request, NULL});
    if (!query) {
        snprintf(run->error, sizeof(run->error), "cannot start portero: %m");
        return PORTERO_FAILED;
    }
    while (portero_query_next(query))
        continue;
    stpcpy(run->error, query->error);
    portero_query_free(query);
    errno = *run->error ? EIO : 0;
    return errno ? PORTERO_FAILED : 0;
}

int portero_run_approve(portero_run *run, const char *request, const char *approver,
                        const char *reason)
{
    return answer(run, "approve", request, approver, reason);
}

int portero_run_reject(portero_run *run, const char *request, const char *approver,
                       const char *reason)
{
    return answer(run, "reject", request, approver, reason);
}

const char *portero_run_error(const portero_run *run)
{
    return run->error;
}
