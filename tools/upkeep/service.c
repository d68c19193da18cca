#include "tools/upkeep/service.h"

#include "broker/query/remote.h"
#include "proto/path.h"
#include "tools/system.h"

static bool listens(const char *socket)
{
    AUTO_FREE char *path = xformat("%s" QUERY_SUFFIX, socket);
    AUTO_CLOSE int fd = daemon_dial(path);

    return fd >= 0;
}

bool service_find(const struct arguments *arguments, struct config *service)
{
    const char *named = flag(arguments, "config");
    struct fault fault;

    if (named && !flag(arguments, "system"))
        misused(arguments, "--config is for --system");
    if (!flag(arguments, "system"))
        return false;
    if (geteuid() != 0)
        die("only root can run `portero %s --system`", arguments->command);
    if (!named && listens(daemon_socket_path())) {
        const Portero__QueryReply *greeting = remote_greeting();
        *service =
            (struct config){.state = greeting->state, .uid = greeting->uid, .gid = greeting->gid};
        remote_leave();
        return true;
    }
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    AUTO_FREE char *path = path_absolute(named ? named : DAEMON_CONFIG, cwd ? cwd : "/", NULL);
    if (config_load(service, path, &fault) < 0)
        die("%s", fault.text);
    return listens(service->socket);
}

void service_become(const struct config *service)
{
    if (service->state)
        system_become(service->uid, service->gid, service->state);
}
