/* portero-query: serves the client on descriptor 3, with no capability and few system calls. */
#include <sys/stat.h>

#include "broker/daemon/query/server.h"
#include "broker/record/db.h"
#include "broker/shared/terms.h"
#include "proto/lockdown.h"

enum {
    MAX_REQUEST = 512 * 1024,
    MAX_REFUSED_RUN = 64 * 1024 * 1024, /* more than any launch */
};

static const int allowed_calls[] = {
    /* the store, and one that is suspended while it holds it */
    SCMP_SYS(openat),
    SCMP_SYS(newfstatat),
    SCMP_SYS(statx),
    SCMP_SYS(fstatfs),
    SCMP_SYS(pread64),
    SCMP_SYS(kill),
    /* appending to it */
    SCMP_SYS(mkdirat),
    SCMP_SYS(faccessat),
    SCMP_SYS(faccessat2),
    SCMP_SYS(geteuid),
    SCMP_SYS(pwrite64),
    SCMP_SYS(pwritev),
    SCMP_SYS(ftruncate),
    SCMP_SYS(fallocate),
    SCMP_SYS(fdatasync),
    SCMP_SYS(fsync),
    /* operator sockets */
    SCMP_SYS(getdents64),
    SCMP_SYS(unlinkat),
    SCMP_SYS(socket),
    SCMP_SYS(connect),
};

#define VERB(name) PORTERO__QUERY_REQUEST__VERB__##name

static query_handler *const handlers[] = {
    [VERB(STATUS)] = serve_status,       [VERB(QUERY)] = serve_query,
    [VERB(LEAF)] = serve_leaf,           [VERB(BLOB)] = serve_blob,
    [VERB(BUNDLE)] = serve_bundle,       [VERB(VERIFY)] = serve_verify,
    [VERB(LIVE_RUNS)] = serve_live_runs, [VERB(QUESTIONS)] = serve_questions,
    [VERB(ORDER)] = serve_order,         [VERB(HAS_TREE)] = serve_has_tree,
    [VERB(APPEND)] = serve_append,
};

int server_reply_with(const Portero__QueryReply *reply, int fd)
{
    if (wire_send(CLIENT_FD, &reply->base, &fd, fd >= 0) < 0)
        _exit(0);
    return 0;
}

int server_reply(const Portero__QueryReply *reply)
{
    return server_reply_with(reply, -1);
}

static void reply_fault(struct fault *fault)
{
    Portero__QueryReply reply = PORTERO__QUERY_REPLY__INIT;

    reply.error = fault->text;
    reply.code = fault->code;
    server_reply(&reply);
}

/* Before the first run it is made here, so that its key can be taken away from the beginning. */
static int open_store(struct server *server, struct fault *fault)
{
    struct store_status status;

    if (!(server->reader = reader_open(server->terms->state, false, fault)) ||
        reader_status(server->reader, &status, fault) < 0)
        return -1;
    if (*status.key)
        return 0;
    struct store *store = store_open(server->terms->state, fault);
    if (!store)
        return -1;
    store_close(store);
    return reader_status(server->reader, &status, fault);
}

/* The store's file as its name leads to it now; all zero if there is none. */
static struct stat find_store(const struct server *server)
{
    AUTO_FREE char *path = xformat("%s/" STORE_FOLDER "/data.mdb", server->terms->state);
    struct stat status;

    return stat(path, &status) == 0 ? status : (struct stat){0};
}

/* A broker starts this with no argument, and waits for it to exit. */
static _Noreturn void record_refused_run(struct server *server)
{
    const Portero__RefusedRun *refused =
        wire_receive(CLIENT_FD, &portero__refused_run__descriptor, MAX_REFUSED_RUN, NULL);

    if (!refused || !(server->terms = refused->terms))
        die("`portero daemon` starts this program");
    lockdown_capabilities(NULL, 0);
    struct fault fault;
    if (open_store(server, &fault) < 0)
        die("refused uid %u, which is not on record: %s", server->terms->uid, fault.text);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
    refused_record(server, refused_outcome(refused->why), refused->profile, refused->target,
                   refused->why);
    _exit(0);
}

int main(int argc, char **argv UNUSED)
{
    Portero__QueryReply greeting = PORTERO__QUERY_REPLY__INIT;
    static struct server server;
    struct fault fault;

    lockdown_memory();
    umask(077);
    if (argc == 1)
        record_refused_run(&server);
    server.terms = terms_accept();
    lockdown_capabilities(NULL, 0);
    if (open_store(&server, &fault) < 0) {
        reply_fault(&fault);
        return EXIT_PORTERO;
    }
    struct stat opened = find_store(&server);
    greeting.state = server.terms->state;
    greeting.uid = geteuid();
    greeting.gid = getegid();
    struct store_status status;
    greeting.full = reader_status(server.reader, &status, &fault) == 0 &&
                    status.bytes >= server.terms->store_bytes;
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
    server_reply(&greeting);
    for (;;) {
        AUTO_MESSAGE Portero__QueryRequest *request =
            wire_receive(CLIENT_FD, &portero__query_request__descriptor, MAX_REQUEST, NULL);
        if (!request || (size_t)request->verb >= COUNT(handlers) || !handlers[request->verb])
            _exit(0);
        /* A client that follows the store connects again, and so gets the one that replaced it. */
        struct stat now = find_store(&server);
        if (request->verb == VERB(STATUS) &&
            (now.st_dev != opened.st_dev || now.st_ino != opened.st_ino))
            _exit(0);
        if (handlers[request->verb](&server, request, &fault) < 0)
            reply_fault(&fault);
    }
}
