/* Uses libportero in a capsule as an agent would. Needs in/a.txt readable and out/ writable.
 * `client-probe GRANT SCRIPT` is the host's side: it approves one request and rejects the next.
 * `client-probe delegate` starts sub-agents. */
#include <errno.h>
#include <fcntl.h>
#include <portero.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition)

static void check(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "not so: %s\n", what);
        _exit(1);
    }
}

static portero_call *call_on(const char *tool, const char *arg)
{
    portero_call *call = portero_call_new(tool, (const char *[]){arg, NULL});
    CHECK(call != NULL);
    return call;
}

static void *read_often(void *unused)
{
    for (int i = 0; i < 10; i++) {
        char text[16] = "";
        int fd = portero_open("in/a.txt");
        CHECK(fd >= 0 && fcntl(fd, F_GETFD) == FD_CLOEXEC);
        CHECK(read(fd, text, sizeof(text) - 1) == 5 && strcmp(text, "hello") == 0);
        close(fd);
    }
    return unused;
}

static void check_refusals(void)
{
    portero_call *call = call_on("secrets.read", "key");

    CHECK(portero_call_perform(call) == PORTERO_REFUSED && errno == EACCES);
    CHECK(strcmp(portero_call_outcome(call), "forbidden") == 0 && portero_call_seq(call) > 0);
    CHECK(*portero_call_rule(call) && strstr(portero_call_message(call), portero_call_rule(call)));
    CHECK(portero_call_add_header(call, "A: b\r\nHost: c") == PORTERO_FAILED && errno == EINVAL);
    portero_call_free(call);
    CHECK(portero_open("elsewhere.txt") == PORTERO_REFUSED);
    CHECK(portero_open("in/missing.txt") == PORTERO_FAILED && errno == ENOENT);
}

static void check_input_and_output(void)
{
    portero_call *call = call_on("fs.write", "out/b.txt");
    size_t length;

    portero_call_set_input(call, "a\0b", 3);
    CHECK(portero_call_perform(call) == 0);
    portero_call_set_append(call, 1);
    CHECK(portero_call_perform(call) == 0);
    portero_call_free(call);

    call = call_on("fs.read", "in/a.txt");
    portero_call_set_output_limit(call, 4);
    CHECK(portero_call_perform(call) == PORTERO_FAILED && errno == EMSGSIZE);
    CHECK(strcmp(portero_call_output(call, &length), "hell") == 0 && length == 4);
    portero_call_free(call);

    call = portero_call_new(NULL, NULL);
    CHECK(portero_call_list_tools(call) == 0 && strstr(portero_call_output(call, NULL), "fs.read"));
    portero_call_free(call);
}

static int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static int be_the_host(const char *grant, const char *script)
{
    int before = count_descriptors(), asked = 0;
    portero_run *run = portero_run_start((const char *[]){"-q", "--grant", grant, NULL},
                                         (const char *[]){"sh", "-c", script, NULL}, NULL);
    char id[64];

    CHECK(run && portero_run_id(run) && !portero_run_request(run));
    snprintf(id, sizeof(id), "%s", portero_run_id(run));
    while (portero_run_next_event(run)) {
        const char *request = portero_run_request(run);
        if (!request)
            continue;
        CHECK((asked++ ? portero_run_reject(run, request, "Ana", "--system")
                       : portero_run_approve(run, request, NULL, NULL)) == 0);
        CHECK(portero_run_approve(run, request, NULL, NULL) == PORTERO_FAILED && errno == EIO);
        CHECK(strstr(portero_run_error(run), "no request") != NULL);
    }
    CHECK(portero_run_finish(run) == 77 && asked == 2);

    portero_query *query = portero_query_changes((const char *[]){id, NULL});
    CHECK(query && strstr(portero_query_next(query), "out/new") && !portero_query_next(query));
    CHECK(!portero_query_next(query) && !*portero_query_error(query));
    portero_query_free(query);
    query = portero_query_records((const char *[]){"--since", "whenever", NULL});
    CHECK(query && !portero_query_next(query) && strstr(portero_query_error(query), "whenever"));
    portero_query_free(query);
    query = portero_query_records((const char *[]){"--follow", NULL});
    CHECK(query && strstr(portero_query_next(query), id));
    portero_query_free(query);
    CHECK(count_descriptors() == before);
    return 0;
}

/* More input than a pipe holds, for a command that takes it and for one that does not. */
static int delegate(void)
{
    static const char input[300000];
    const char *const commands[][4] = {{"sh", "-c", "cat in/a.txt -; exit 4"}, {"true"}};
    int before = count_descriptors();
    size_t length;

    for (int i = 0; i < 2; i++) {
        portero_call *call = portero_call_new("agent.run", commands[i]);
        portero_call_set_grant(call, "{\"tools\": [{\"name\": \"fs.read\", \"scope\": [\"in\"]}]}");
        portero_call_set_input(call, input, sizeof(input));
        CHECK(portero_call_perform(call) == 0 && portero_call_status(call) == (i ? 0 : 4));
        CHECK(strcmp(portero_call_output(call, &length), i ? "" : "hello") == 0);
        CHECK(length == (i ? 0 : 5 + sizeof(input)));
        portero_call_set_grant(call, "{\"home\": \"other\"}");
        CHECK(portero_call_perform(call) == PORTERO_REFUSED);
        portero_call_free(call);
    }
    CHECK(count_descriptors() == before);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc == 2)
        return delegate();
    if (argc == 3)
        return be_the_host(argv[1], argv[2]);

    int before = count_descriptors();
    pthread_t threads[4];

    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], NULL, read_often, NULL) == 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    check_refusals();
    check_input_and_output();
    CHECK(count_descriptors() == before);
    puts(portero_version());
    return 0;
}
