/* Starting the broker's helpers. The launcher puts each worker in a sandbox of its own. */
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>

#include "broker/core/private.h"
#include "broker/shared/operator_address.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/recorder.pb-c.h"

static int start(enum worker_role role, char *database, bool writable, struct fault *fault)
{
    Portero__StartWorker order = PORTERO__START_WORKER__INIT;

    order.role = role;
    order.database = database;
    order.writable = writable;
    return launcher_connect(ORDER(start_worker, START_WORKER, &order), fault);
}

int worker_start(enum worker_role role, struct fault *fault)
{
    return start(role, "", false, fault);
}

int worker_start_on_database(const struct database *database, bool writable, struct fault *fault)
{
    if (!database->file.real)
        return fail(fault, "the database %s does not exist", database->file.written);
    return start(WORKER_DB, database->file.real, writable, fault);
}

int worker_start_vault(const char *secret_name, struct fault *fault)
{
    if (core.run.system)
        return fail(fault, "the system broker runs no command for a secret; store its value");
    return send_with_socket(core.caller,
                            &TO_CALLER(run_vault, RUN_VAULT, (char *)secret_name)->base, fault);
}

int send_with_socket(struct channel *channel, const ProtobufCMessage *message, struct fault *fault)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(fault, "cannot make a socket");
    channel_send(channel, message, &ends[1], 1);
    close(ends[1]);
    return ends[0];
}

/* It gets standard error, the socket as descriptor 3, and no other. Returns an errno, or 0. */
static int spawn_role(pid_t *pid, const char *path, char *name, int socket)
{
    posix_spawn_file_actions_t actions;
    uid_t real = getuid();

    if (posix_spawn_file_actions_init(&actions) ||
        posix_spawn_file_actions_adddup2(&actions, socket, 3) ||
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0) ||
        posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO) ||
        posix_spawn_file_actions_addclosefrom_np(&actions, 4))
        die("out of memory");
    /* Under no_new_privs, Linux 6.12 and earlier give a new program the real uid alone. */
    int error = setresuid(geteuid(), (uid_t)-1, (uid_t)-1) < 0
                    ? errno
                    : posix_spawn(pid, path, &actions, NULL, (char *[]){name, NULL}, environ);
    if (setresuid(real, (uid_t)-1, (uid_t)-1) < 0)
        die("cannot change ids: %s", strerror(errno));
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

int role_start(const char *role, const ProtobufCMessage *first, int fd, pid_t *pid,
               struct fault *fault)
{
    AUTO_FREE char *path = place_role(role), *name = xformat("portero-%s", role);
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(fault, "cannot make a socket");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    if ((errno = spawn_role(pid, path, name, theirs)))
        return fail_errno(fault, "cannot start %s", path);
    close_fd(&theirs);
    if (wire_send(ours, first, &fd, fd >= 0) < 0)
        return fail_errno(fault, "cannot reach %s", path);
    return take_fd(&ours);
}

int recorder_start(const Portero__Terms *terms, struct fault *fault)
{
    Portero__OpenStore open = PORTERO__OPEN_STORE__INIT;
    AUTO_FREE char *name = operator_socket_name(core.run.id);
    AUTO_FREE char *socket = path_join(OPERATOR_FOLDER, name);

    open.state = (char *)core.run.state_path;
    open.socket = socket;
    open.terms = (Portero__Terms *)terms;
    return role_start("recorder", &open.base, -1, &(pid_t){0}, fault);
}
