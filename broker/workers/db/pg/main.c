/* portero-pg: runs an agent's SQL on one PostgreSQL database, through libpq. It trusts the broker,
 * and neither the SQL nor the server's answers. */
#include <signal.h>
#include <sodium.h>
#include <sys/prctl.h>

#include "broker/shared/worker_limits.h"
#include "broker/workers/db/pg/statement.h"
#include "broker/workers/db/rows.h"
#include "proto/lockdown.h"
#include "proto/wire.h"

enum {
    MAX_REQUEST = 8 * 1024 * 1024, /* the statement, and the certificates of --cacert */
    MAX_MEMORY = 640 * 1024 * 1024,
    GRACE_SECONDS = 5,
};

/* Beside the network: reading certificates and resolver settings. */
static const int calls[] = {
    SCMP_SYS(socket),      SCMP_SYS(connect),    SCMP_SYS(bind),         SCMP_SYS(sendto),
    SCMP_SYS(sendmmsg),    SCMP_SYS(getsockopt), SCMP_SYS(setsockopt),   SCMP_SYS(getsockname),
    SCMP_SYS(getpeername), SCMP_SYS(openat),     SCMP_SYS(newfstatat),   SCMP_SYS(uname),
    SCMP_SYS(getuid),      SCMP_SYS(geteuid),    SCMP_SYS(getgid),       SCMP_SYS(getegid),
    SCMP_SYS(alarm),       SCMP_SYS(setitimer),  SCMP_SYS(memfd_create),
};

/* The first process of a namespace ignores a signal that has no handler. */
static void give_up(int signal_number UNUSED)
{
    _exit(EXIT_FAILURE);
}

/* A server can repeat in its words the password that it was given. */
static void hide(char *text, ProtobufCBinaryData password)
{
    for (char *at; password.len && (at = memmem(text, strlen(text), password.data, password.len));
         text = at + password.len)
        memset(at, '*', password.len);
}

static int serve_statement(void)
{
    AUTO_MESSAGE Portero__DbStatement *asked =
        wire_receive(WORKER_SOCKET_FD, &portero__db_statement__descriptor, MAX_REQUEST, NULL);
    Portero__DbReply reply = PORTERO__DB_REPLY__INIT;
    struct fault fault;

    if (!asked || !asked->login)
        return -1;
    struct answer answer = {.rows = BUF(asked->max_bytes)};
    /* A look-up of the server's name has no time limit of its own. */
    alarm(asked->max_milliseconds / 1000 + GRACE_SECONDS);
    if (pg_run(asked, &answer, &fault) < 0) {
        hide(fault.text, asked->login->password);
        buf_free(&answer.rows);
        reply.code = fault.code;
        reply.error = fault.text;
        reply.advice = answer.advice;
    } else {
        reply.rows = answer.row_count;
        reply.changes = answer.changes;
    }
    alarm(0);
    sodium_memzero(asked->login->password.data, asked->login->password.len);
    int result = rows_send(&answer.rows, &reply);
    buf_free(&answer.rows);
    free(answer.advice);
    return result;
}

int main(void)
{
    prctl(PR_SET_NAME, "portero-pg");
    signal(SIGALRM, give_up);
    signal(SIGPIPE, SIG_IGN);
    lockdown_memory();
    lockdown_capabilities(NULL, 0);
    worker_limit_memory(MAX_MEMORY);
    worker_narrow_network_syscalls();
    lockdown_syscalls(calls, COUNT(calls));
    while (serve_statement() == 0)
        continue;
    return 0;
}
