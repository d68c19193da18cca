/* portero-db: runs an agent's SQL on one SQLite database. It starts out seeing that database's
 * folder at /db, and splits in two before it reads any SQL; see opener.h. */
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "broker/shared/worker_limits.h"
#include "broker/workers/db/opener.h"
#include "broker/workers/db/rows.h"
#include "broker/workers/db/statement.h"
#include "proto/lockdown.h"
#include "proto/path.h"
#include "proto/wire.h"

#define FOLDER "/db"

enum {
    MAX_REQUEST = 4 * 1024 * 1024,
    MAX_MEMORY = 640 * 1024 * 1024, /* SQLite's 256 MiB, the parameters and the rows */
    GRACE_SECONDS = 5,
};

static const int opener_calls[] = {
    SCMP_SYS(openat),
    SCMP_SYS(newfstatat),
    SCMP_SYS(unlinkat),
    SCMP_SYS(fsync),
};

/* Nothing here opens, makes, removes or renames a path. */
static const int sql_calls[] = {
    SCMP_SYS(pread64),   SCMP_SYS(pwrite64),     SCMP_SYS(ftruncate), SCMP_SYS(fsync),
    SCMP_SYS(fdatasync), SCMP_SYS(newfstatat),   SCMP_SYS(stat),      SCMP_SYS(lstat),
    SCMP_SYS(geteuid),   SCMP_SYS(memfd_create), SCMP_SYS(alarm),     SCMP_SYS(setitimer),
};

static int serve_statement(const char *path, bool writable)
{
    AUTO_MESSAGE Portero__DbStatement *asked =
        wire_receive(WORKER_SOCKET_FD, &portero__db_statement__descriptor, MAX_REQUEST, NULL);
    struct statement statement = {
        .path = path, .writable = writable, .asked = asked, .broker = WORKER_SOCKET_FD};
    Portero__DbReply reply = PORTERO__DB_REPLY__INIT;
    struct fault fault;

    if (!asked)
        return -1;
    /* SQLite only looks at the clock between steps, and one step can be made to last. */
    alarm(asked->max_milliseconds / 1000 + GRACE_SECONDS);
    if (statement_run(&statement, &fault) < 0) {
        reply.code = fault.code;
        reply.error = fault.text;
    }
    alarm(0);
    reply.rows = statement.row_count;
    reply.changes = statement.changes;
    int result = rows_send(&statement.rows, &reply);
    buf_free(&statement.rows);
    return result;
}

static int run_sql(int opener, const Portero__DbOpen *database)
{
    AUTO_FREE char *path = path_join(FOLDER, database->file);

    lockdown_syscalls(sql_calls, COUNT(sql_calls));
    opener_attach(opener, path, database->writable);
    while (serve_statement(path, database->writable) == 0)
        continue;
    return 0;
}

static int run_opener(int socket, const Portero__DbOpen *database)
{
    AUTO_CLOSE int folder = open(FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (folder < 0)
        die("cannot open the folder of %s: %s", database->file, strerror(errno));
    close(WORKER_SOCKET_FD);
    umask(0);
    lockdown_syscalls(opener_calls, COUNT(opener_calls));
    opener_serve(socket, folder, database->file, database->writable);
    return 0;
}

int main(void)
{
    int ends[2];

    prctl(PR_SET_NAME, "portero-db");
    lockdown_memory();
    lockdown_capabilities(NULL, 0);
    worker_limit_memory(MAX_MEMORY);
    AUTO_MESSAGE Portero__DbOpen *database =
        wire_receive(WORKER_SOCKET_FD, &portero__db_open__descriptor, 4 * KIB, NULL);
    if (!database)
        return 0;

    pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
    if (child < 0)
        die("the database worker cannot start: %s", strerror(errno));
    close(ends[child ? 1 : 0]);
    return child ? run_opener(ends[0], database) : run_sql(ends[1], database);
}
