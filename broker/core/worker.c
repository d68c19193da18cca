#include "broker/core/worker.h"

#include <sys/socket.h>

#include "broker/core/launcher_link.h"
#include "proto/channel.h"

static int start(struct run *run, enum worker_role role, char *database, bool writable,
                 struct fault *fault)
{
    Portero__StartWorker order = PORTERO__START_WORKER__INIT;

    order.role = role;
    order.database = database;
    order.writable = writable;
    return launcher_connect(run, ORDER(start_worker, START_WORKER, &order), fault);
}

int worker_start(struct run *run, enum worker_role role, struct fault *fault)
{
    return start(run, role, "", false, fault);
}

int worker_start_on_database(struct run *run, const struct database *database, bool writable,
                             struct fault *fault)
{
    if (!database->file.real)
        return fail(fault, "the database %s does not exist", database->file.written);
    return start(run, WORKER_DB, database->file.real, writable, fault);
}

int worker_start_on_host(struct run *run, const char *secret_name, struct fault *fault)
{
    Portero__ToCaller message = PORTERO__TO_CALLER__INIT;
    int ends[2];

    if (run->system)
        return fail(fault, "the system broker runs no command for a secret; store its value");
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(fault, "cannot make a socket");
    message.body_case = PORTERO__TO_CALLER__BODY_RUN_VAULT;
    message.run_vault = (char *)secret_name;
    channel_send(run->to_caller, &message.base, &ends[1], 1);
    close(ends[1]);
    return ends[0];
}
