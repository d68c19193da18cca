/* By now the daemon has no capability over files. It reads them as their owner, since it accepts
 * none that is not root's. */
#include "broker/daemon/reload.h"

#include <stdio.h>

#include "broker/daemon/quotas.h"
#include "broker/daemon/state.h"
#include "broker/shared/daemon_socket.h"
#include "proto/places.h"

int config_check(struct config *config, const char *path, struct fault *fault)
{
    AUTO_FREE char *programs = place_installed("libexec/portero");

    if (config_load(config, path, fault) < 0 || check_only_root_fills(programs, fault) < 0)
        return -1;
    if (check_only_root_fills(config->profiles, fault) < 0)
        return fail(fault, "%s: profiles: %s", path, fault->text);
    if (state_check(config, fault) < 0)
        return fail(fault, "%s: state: %s", path, fault->text);
    AUTO_FREE char *socket = xformat("%s" QUERY_SUFFIX, config->socket);
    if (daemon_address(&(struct sockaddr_un){0}, socket) < 0)
        return fail(fault, "%s: socket: the path is too long for a socket; shorten it", path);
    return 0;
}

static void config_free(struct config *config)
{
    free(config->socket);
    free(config->state);
    free(config->profiles);
    buf_free(&config->certificates);
}

static void say_unchanged(bool differs, const char *path, const char *key)
{
    if (differs)
        complain("%s: %s: cannot change while the daemon runs, and stays as it was; restart the "
                 "daemon, which ends its runs",
                 path, key);
}

bool config_reload(struct config *config, const char *path)
{
    struct config next = {0};
    struct fault fault;

    if (config_check(&next, path, &fault) < 0 || quotas_check(&next, path, &fault) < 0) {
        complain("not reloaded, so every setting stays as it was: %s", fault.text);
        config_free(&next);
        return false;
    }
    say_unchanged(!equal(next.socket, config->socket), path, "socket");
    say_unchanged(!equal(next.state, config->state), path, "state");
    say_unchanged(next.uid != config->uid || next.gid != config->gid, path, "account");

    struct config old = *config;
    *config = next;
    config->socket = old.socket;
    config->state = old.state;
    config->uid = old.uid;
    config->gid = old.gid;
    old.socket = next.socket;
    old.state = next.state;
    config_free(&old);
    dprintf(STDOUT_FILENO, "Reloaded %s\n", path);
    return true;
}
