/* libportero on both sides. `embed GRANT FILE...` starts itself in a capsule under GRANT, and there
 * prints each FILE that the broker hands over. The events and the run's record go to stderr.
 *
 *     cc embed.c $(pkg-config --cflags --libs portero) -o embed
 */
#include <errno.h>
#include <portero.h>
#include <stdio.h>
#include <string.h>

static int be_the_agent(char **paths)
{
    for (; *paths; paths++) {
        portero_call *call = portero_call_new("fs.read", (const char *[]){*paths, NULL});
        if (!call)
            return 1;
        int result = portero_call_perform(call);
        if (result == 0)
            fputs(portero_call_output(call, NULL), stdout);
        else if (result == PORTERO_REFUSED)
            printf("%s: %s\n", *paths, portero_call_outcome(call));
        else
            printf("%s: %s\n", *paths, portero_call_message(call));
        portero_call_free(call);
    }
    return 0;
}

static void print_attempts(const char *run)
{
    const char *filters[] = {"--run", run, "--kind", "attempt", NULL};
    portero_query *query = portero_query_records(filters);

    for (const char *record; query && (record = portero_query_next(query));)
        fprintf(stderr, "%s\n", record);
    if (!query || *portero_query_error(query))
        fprintf(stderr, "no record: %s\n", query ? portero_query_error(query) : strerror(errno));
    portero_query_free(query);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("Usage: ./embed GRANT FILE...\n", stderr);
        return 2;
    }
    if (strcmp(argv[1], "--inside") == 0)
        return be_the_agent(argv + 2);

    /* The capsule has to see this program, so it is added to the grant. */
    const char *options[] = {"-q", "--grant", argv[1], "--read", argv[0], NULL};
    argv[1] = "--inside";
    portero_run *run = portero_run_start(options, (const char *const *)argv, NULL);
    if (!run) {
        perror("cannot start portero");
        return 1;
    }
    for (const char *event; (event = portero_run_next_event(run));) {
        fprintf(stderr, "%s\n", event);
        const char *request = portero_run_request(run);
        if (request && portero_run_reject(run, request, "embed.c", "nobody is here to ask") < 0)
            fprintf(stderr, "%s\n", portero_run_error(run));
    }
    if (portero_run_id(run))
        print_attempts(portero_run_id(run));
    return portero_run_finish(run);
}
