/* Reading the record and a run's changes from the host, through the commands that print them. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "capsule/client/process.h"

portero_query *query_start(const char *const *words, const char *const *options)
{
    const char *const *lists[] = {words, options};
    AUTO_FREE portero_query *query = calloc(1, sizeof(*query));
    AUTO_CLOSE int errors = memfd_create("portero-errors", MFD_CLOEXEC);

    if (!query || errors < 0 ||
        process_start(&query->process, lists, COUNT(lists), (int[]){-1, -1, errors},
                      STDOUT_FILENO) < 0)
        return NULL;
    query->errors = take_fd(&errors);
    return take_pointer(&query);
}

portero_query *portero_query_records(const char *const *options)
{
    return query_start((const char *[]){"log", "--json", NULL}, options);
}

portero_query *portero_query_changes(const char *const *options)
{
    return query_start((const char *[]){"changes", "--json", NULL}, options);
}

static void abandon(portero_query *query)
{
    kill(query->process.pid, SIGTERM);
    close_fd(&query->process.lines);
    process_finish(&query->process);
}

const char *portero_query_next(portero_query *query)
{
    if (!query->process.pid)
        return NULL;
    const char *line = process_next_line(&query->process);
    if (line)
        return line;
    if (errno) {
        snprintf(query->error, sizeof(query->error), "cannot read from portero: %m");
        abandon(query);
        return NULL;
    }
    int status = process_finish(&query->process);
    ssize_t said = status ? pread(query->errors, query->error, sizeof(query->error) - 1, 0) : 0;
    if (said > 0 && query->error[said - 1] == '\n')
        query->error[said - 1] = 0;
    if (status && !*query->error)
        snprintf(query->error, sizeof(query->error), "portero ended with status %d", status);
    return NULL;
}

const char *portero_query_error(const portero_query *query)
{
    return query->error;
}

void portero_query_free(portero_query *query)
{
    if (!query)
        return;
    if (query->process.pid)
        abandon(query);
    close_fd(&query->errors);
    free(query);
}
