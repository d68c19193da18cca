/* read-floor STATE PATH CALLS: the least that a mediated read can cost. A child asks with one byte
 * on a socket that stays open. Its parent appends a signed record, and passes it the opened file.
 * Prints the seconds for each call. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "broker/record/store.h"
#include "proto/agent.pb-c.h"
#include "proto/text.h"
#include "proto/wire.h"

static int ask(int socket, uint64_t calls)
{
    char block[4096];

    for (uint64_t i = 0; i < calls; i++) {
        AUTO_FDS struct wire_fds fds = {0};
        AUTO_MESSAGE UNUSED Portero__Reply *reply =
            write(socket, "", 1) == 1 ? wire_receive(socket, &portero__reply__descriptor, KIB, &fds)
                                      : NULL;
        if (!fds.count || read(fds.fd[0], block, sizeof(block)) <= 0)
            return EXIT_FAILURE;
    }
    return 0;
}

static void serve(int socket, struct store *store, const char *path)
{
    struct fault fault;

    for (char asked; read(socket, &asked, 1) == 1;) {
        Record record = PORTERO__RECORD__INIT;

        record.kind = KIND(ATTEMPT);
        record.time_ns = clock_wall_ns();
        record.run = "0123456789abcdef";
        record.tool = wire_bytes("fs.read");
        record.arg = record.target = wire_bytes(path);
        if (store_append(store, (Record *[]){&record}, 1, NULL, 0, &fault) < 0)
            die("%s", fault.text);
        AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
        if (wire_send(socket, &(Portero__Reply)PORTERO__REPLY__INIT.base, &file, 1) < 0)
            die("cannot pass %s: %s", path, strerror(errno));
    }
}

int main(int argc, char **argv)
{
    uint64_t calls = 0;
    struct fault fault;
    int ends[2], status = -1;

    if (argc != 4 || !text_to_number(argv[3], UINT32_MAX, &calls) || !calls)
        die("usage: read-floor STATE PATH CALLS");
    struct store *store = store_open(argv[1], &fault);
    if (!store)
        die("%s", fault.text);
    int64_t began_ns = clock_wall_ns();
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : fork();
    if (child < 0)
        die("cannot start the caller: %s", strerror(errno));
    close(ends[child > 0]);
    if (child == 0)
        _exit(ask(ends[1], calls));
    serve(ends[0], store, argv[2]);
    if (waitpid(child, &status, 0) < 0 || status)
        die("the caller failed");
    printf("%.9f\n", (double)(clock_wall_ns() - began_ns) / 1e9 / (double)calls);
    return 0;
}
