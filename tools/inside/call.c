/* `portero call`: one mediated call, between standard input and standard output. */
#include <stdio.h>

#include "capsule/client/mcp/rpc.h"
#include "proto/text.h"
#include "tools/commands.h"
#include "tools/inside/inside.h"
#include "tools/output.h"

static const char usage[] =
    "Usage: portero call TOOL [ARGUMENT...]\n"
    "Makes one call to the broker, from inside a capsule. `portero tools` says what is granted.\n"
    "\n"
    "  fs.read PATH                       prints the file\n"
    "  fs.list [-0] PATH                  prints a name a line; -0 ends each with NUL, unescaped\n"
    "  fs.write [--append] PATH           writes standard input to the file\n"
    "  web.get [-H HEADER]... URL         prints the page, following redirects\n"
    "  web.request [-H HEADER]... METHOD URL   sends standard input as the body\n"
    "  net.connect HOST:PORT|unix:PATH    relays standard input and output\n"
    "  mail.send TO SUBJECT               sends standard input as the message\n"
    "  terminal.run [--stdin] ARGV...     runs a command; --stdin passes it standard input\n"
    "  agent.run ARGV...                  runs a sub-agent; standard input is its grant\n"
    "  db.query NAME SQL [PARAMS]         prints rows as JSON Lines; PARAMS is JSON\n"
    "  db.write NAME SQL [PARAMS]         the same, for a statement that writes\n"
    "  mcp.NAME TOOL [JSON]               prints the server's result; JSON may come on stdin\n"
    "\n"
    "Exit status: 0 done; 77 refused; 1 failed, an HTTP status of 400 or more and an MCP tool's\n"
    "error included; 125 outside a capsule. terminal.run and agent.run exit as their\n"
    "command does.\n";

struct invocation {
    const char *tool;
    struct list args, headers;
    bool append, raw_names, with_stdin;
};

static void invocation_free(struct invocation *given)
{
    list_free(&given->args);
    list_free(&given->headers);
}

/* A word is an option only for the tool that has it, so that any other reaches the broker as it
 * is. Returns how many words it took. */
static int take_option(struct invocation *given, char **words)
{
    const char *tool = given->tool, *word = words[0];

    if (equal(tool, "fs.write") && equal(word, "--append"))
        return given->append = true;
    if (equal(tool, "fs.list") && equal(word, "-0"))
        return given->raw_names = true;
    if (equal(tool, "terminal.run") && !given->args.count && equal(word, "--stdin"))
        return given->with_stdin = true;
    if (starts_with(tool, "web.") && (equal(word, "-H") || equal(word, "--header")) && words[1]) {
        list_add(&given->headers, words[1]);
        return 2;
    }
    return 0;
}

static void read_words(struct invocation *given, char **words)
{
    bool literal = false;

    for (int taken; *words; words += taken) {
        taken = literal ? 0 : take_option(given, words);
        if (taken)
            continue;
        taken = 1;
        if (!literal && !given->args.count && equal(*words, "--"))
            literal = true;
        else
            list_add(&given->args, *words);
    }
}

/* Standard input is left alone wherever it is not clearly meant, as it may never end. */
static bool takes_stdin(const struct invocation *given)
{
    const char *tool = given->tool, *first = given->args.count ? given->args.items[0] : "";

    if (equal(tool, "web.request"))
        return !isatty(STDIN_FILENO) && !equal(first, "GET") && !equal(first, "HEAD");
    if (starts_with(tool, "mcp."))
        return !isatty(STDIN_FILENO) && given->args.count == 1;
    return given->with_stdin || equal(tool, "fs.write") || equal(tool, "mail.send") ||
           equal(tool, "net.connect") || equal(tool, "agent.run");
}

static void print_names(const portero_call *call)
{
    size_t length;
    const char *names = portero_call_output(call, &length);

    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        AUTO_BUF struct buf shown = BUF(64 * KIB);
        text_escape(&shown, name, strlen(name));
        puts(buf_text(&shown));
    }
}

static int print_mcp_result(const portero_call *call)
{
    size_t length;
    const char *text = portero_call_output(call, &length);
    json_t *result = rpc_parse(text, length);
    bool failed = json_is_true(json_object_get(result, "isError"));

    json_decref(result);
    fwrite(text, 1, length, stdout);
    putchar('\n');
    return failed;
}

static int conclude(const struct invocation *given, const portero_call *call)
{
    int status = portero_call_status(call);

    if (starts_with(given->tool, "mcp."))
        return print_mcp_result(call);
    if (equal(given->tool, "fs.list") && !given->raw_names)
        print_names(call);
    if (equal(given->tool, "terminal.run") || equal(given->tool, "agent.run")) {
        if (status && *portero_call_message(call))
            complain("%s", portero_call_message(call));
        return status;
    }
    if (starts_with(given->tool, "web.") && status >= 400) {
        complain("the server answered with status %d", status);
        return 1;
    }
    return 0;
}

int command_call(int argc, char **argv)
{
    if (argc < 2 || inside_wants_help(argc, argv)) {
        fputs(usage, argc < 2 ? stderr : stdout);
        return argc < 2 ? EXIT_USAGE : 0;
    }
    if (argc == 2 && (equal(argv[1], "--pipe") || equal(argv[1], "--pipe=hold")))
        return inside_pipe(!equal(argv[1], "--pipe"));
    __attribute__((cleanup(invocation_free))) struct invocation given = {.tool = argv[1]};
    AUTO_FREE char *json = NULL;

    read_words(&given, argv + 2);
    bool with_stdin = takes_stdin(&given), is_mcp = starts_with(given.tool, "mcp.");
    if (is_mcp && given.args.count == 2)
        json = take_pointer(&given.args.items[--given.args.count]);

    AUTO_CALL portero_call *call = inside_call_new(given.tool, given.args.items);
    for (size_t i = 0; i < given.headers.count; i++) {
        if (portero_call_add_header(call, given.headers.items[i]) < 0) {
            complain("%s; write it as \"Name: value\"", portero_call_message(call));
            return EXIT_USAGE;
        }
    }
    portero_call_set_append(call, given.append);
    if (json)
        portero_call_set_input(call, json, strlen(json));
    else if (with_stdin)
        portero_call_set_input_fd(call, STDIN_FILENO);
    if (!is_mcp && (!equal(given.tool, "fs.list") || given.raw_names))
        portero_call_set_output_fds(call, STDOUT_FILENO, STDERR_FILENO);

    int result = portero_call_perform(call);
    if (result == 0 && call->output.fd >= 0 && output_check_close(STDOUT_FILENO) < 0)
        result = client_fail(call, errno, "cannot write the output");
    return result < 0 ? inside_report(call, result) : conclude(&given, call);
}
