#include "tools/system.h"

#include <grp.h>

#include "broker/query/health.h"
#include "broker/query/remote.h"

/* These ask portero-query, which knows who may see and do what. */
static const char *const through_daemon[] = {
    "approvals", "approve", "reject",       "revoke",     "stop",    "log",    "runs",
    "acta",      "trace",   "key",          "checkpoint", "verify",  "export", "suggest",
    "allow",     "exec",    "conversation", "report",     "metrics",
};

/* These work in the state folder itself, so they are root's, who becomes its owner for them. */
static const char *const in_state_folder[] = {"secret", "spend", "prune",
                                              "serve",  "token", "alerts"};

static bool is_service;

static bool is_among(const char *name, const char *const *names, size_t count)
{
    while (count && !equal(name, names[count - 1]))
        count--;
    return count > 0;
}

void system_become_service(const char *command)
{
    if (geteuid() != 0)
        die("only root can run `portero %s --system`", command);
    const Portero__QueryReply *service = remote_greeting();
    remote_leave();
    system_become(service->uid, service->gid, service->state);
}

void system_become(uid_t uid, gid_t gid, const char *state)
{
    if (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0 ||
        setenv("PORTERO_HOME", state, 1) < 0 || setenv(SYSTEM_STORE_VARIABLE, "1", 1) < 0)
        die("cannot become the system broker's account: %s", strerror(errno));
    is_service = true;
}

bool system_in_state_folder(void)
{
    return is_service;
}

static bool is_rotation(char *const *argv)
{
    bool named = false;

    for (char *const *word = argv; *word; word++)
        named |= equal(*word, "rotate");
    return named && equal(argv[0], "key");
}

int system_take_flag(int argc, char **argv)
{
    bool asks_daemon = is_among(argv[0], through_daemon, COUNT(through_daemon));
    int at = 1;

    if (!asks_daemon && !is_among(argv[0], in_state_folder, COUNT(in_state_folder)))
        return argc;
    while (at < argc && !equal(argv[at], "--system") && !equal(argv[at], "--"))
        at++;
    if (at == argc || equal(argv[at], "--"))
        return argc;
    memmove(argv + at, argv + at + 1, (size_t)(argc - at) * sizeof(*argv));
    if (asks_daemon && !is_rotation(argv))
        remote_use();
    else if (argc != 3 || !(equal(argv[1], "--help") || equal(argv[1], "-h")))
        system_become_service(argv[0]);
    return argc - 1;
}
