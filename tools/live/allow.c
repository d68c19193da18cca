/* portero allow: turns each flag into the requests that it stands for, has the run check them all,
 * and only then has it add them, so that a refused command changes nothing. */
#include <getopt.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/query/remote.h"
#include "broker/shared/allow_ticket.h"
#include "proto/path.h"
#include "tools/commands.h"
#include "tools/explain.h"
#include "tools/live/live.h"
#include "tools/live/save.h"

static const char usage[] =
    "Usage: portero allow [--system] [RUN] OPTION...\n"
    "Adds to a live run, for the rest of that run. It is recorded with your name, and lifts no\n"
    "`never`, `deny`, `protect` or revocation. RUN is an id from `portero runs`, the start of "
    "one,\n"
    "or `last`, which is the default.\n"
    "\n"
    "  --read PATH          let it read this file or folder\n"
    "  --write PATH         let it read and change it\n"
    "  --web HOST[:PORT]    let it fetch pages from this host\n"
    "  --connect HOST:PORT  let it connect to this port, as psql and ssh do\n"
    "  --save FILE          also add it to this grant file, which is made if need be\n";

struct additions {
    struct request *items;
    size_t count;
};

static void additions_free(struct additions *additions)
{
    for (size_t i = 0; i < additions->count; i++)
        request_free(&additions->items[i]);
    free(additions->items);
}

static struct request *add(struct additions *additions, const char *tool, char *arg)
{
    struct request *request = APPEND(additions->items, additions->count);

    request_parse(request, tool, &arg, 1, "/", "/");
    return request;
}

/* The agent may have left a link in the project, to steer a path that looks harmless. */
static int add_path(struct additions *additions, const char *given, bool writes,
                    struct fault *fault)
{
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    AUTO_FREE char *path = path_absolute(given, cwd ? cwd : "/", getenv("HOME"));
    AUTO_FREE char *home = getenv("HOME") ? realpath(getenv("HOME"), NULL) : NULL;
    AUTO_FREE char *real = *given ? realpath(path, NULL) : NULL;
    struct stat status;

    if (!real || stat(real, &status) < 0)
        return fail(fault, "cannot add \"%s\": %s; if it is new, create it first", given,
                    strerror(*given ? errno : ENOENT));
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return fail(fault, "cannot add %s: it is neither a file nor a folder", given);
    const char *in_home = home ? path_below(path_clean(path), getenv("HOME")) : NULL;
    AUTO_FREE char *expected = path_clean(in_home ? path_join(home, in_home) : xstrdup(path));
    if (!equal(real, expected))
        return fail(fault, "%s leads through a link to %s; if you mean that, name it", given, real);
    add(additions, "fs.read", real)->is_folder = S_ISDIR(status.st_mode);
    if (writes)
        add(additions, "fs.write", real)->is_folder = S_ISDIR(status.st_mode);
    return 0;
}

/* As in a grant, a web host without a port stands for 443 and 80. */
static int add_host(struct additions *additions, char *given, bool is_web, struct fault *fault)
{
    AUTO_FREE char *secure = xformat("https://%s/", given), *plain = xformat("http://%s/", given);

    if (strpbrk(given, "*/?#@") || starts_with(given, "unix:"))
        return fail(fault,
                    "\"%s\": name one host, as in %s; wildcards, paths and sockets need a grant",
                    given, is_web ? "example.com" : "db.example.com:5432");
    const struct request *first =
        add(additions, is_web ? "web.get" : "net.connect", is_web ? secure : given);
    if (first->invalid)
        return fail(fault, "\"%s\": %s", given, first->invalid);
    if (is_web && !ends_with(given, ":443") && first->url.port == 443)
        add(additions, "web.get", plain);
    return 0;
}

static int send_one(const struct operator_client *client, const char *run,
                    const struct request *request, bool only_check, struct fault *fault)
{
    Portero__OperatorRequest__Allow allow = PORTERO__OPERATOR_REQUEST__ALLOW__INIT;

    allow.tool = request->tool;
    allow.arg = request->target;
    allow.is_folder = request->is_folder;
    allow.only_check = only_check;
    randombytes_buf(&allow.ticket, sizeof(allow.ticket));
    AUTO_FREE char *ticket = allow_ticket_path(client->state_path, allow.ticket);
    AUTO_FREE char *text = allow_ticket_text(allow.tool, allow.arg);
    if (!remote_in_use() && symlink(text, ticket) < 0)
        return fail_errno(fault, "cannot write to %s", client->state_path);
    int result = operator_allow(client, run, &allow, fault);
    if (!remote_in_use())
        unlink(ticket);

    if (result < 0 && fault->code != EEXIST) {
        struct fault why = *fault;
        fault_set(fault, 0, "cannot allow %s: %s%s", text,
                  why.code == EACCES ? "this rule holds for the whole run: " : "", why.text);
        return -1;
    }
    if (!only_check)
        explain_line(stdout, 0, "%s %s in run %s", result < 0 ? "already allowed:" : "allowed",
                     text, run);
    return 0;
}

static int allow_all(const struct operator_client *client, const char *name,
                     const struct additions *additions, const char *file, struct fault *fault)
{
    AUTO_SAVING struct saving saving = {0};
    AUTO_FREE char *run = live_find_run(client->state_path, name, fault);

    if (!run || (file && saving_begin(&saving, file, fault) < 0))
        return -1;
    for (size_t i = 0; i < additions->count; i++)
        if (send_one(client, run, &additions->items[i], true, fault) < 0 ||
            (file && saving_add(&saving, &additions->items[i], fault) < 0))
            return -1;
    for (size_t i = 0; i < additions->count; i++)
        if (send_one(client, run, &additions->items[i], false, fault) < 0)
            return -1;
    return file ? saving_finish(&saving, fault) : 0;
}

int command_allow(int argc, char **argv)
{
    static const struct option options[] = {
        {"read", required_argument, NULL, 'r'},
        {"write", required_argument, NULL, 'w'},
        {"web", required_argument, NULL, 'W'},
        {"connect", required_argument, NULL, 'c'},
        {"save", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    __attribute__((cleanup(additions_free))) struct additions additions = {0};
    struct operator_client client;
    const char *file = NULL;
    struct fault fault;

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h' || option == '?')
            return live_usage(usage, option == 'h');
        if (option == 's')
            file = optarg;
        else if ((option == 'r' || option == 'w'
                      ? add_path(&additions, optarg, option == 'w', &fault)
                      : add_host(&additions, optarg, option == 'W', &fault)) < 0)
            return live_failure(&fault);
    }
    if (!additions.count || argc - optind > 1 || (argv[optind] && !*argv[optind]))
        return live_usage(usage, false);
    AUTO_FREE char *state = live_client(&client);
    if (!state)
        return 1;
    return allow_all(&client, argv[optind] ? argv[optind] : "last", &additions, file, &fault) < 0
               ? live_failure(&fault)
               : 0;
}
