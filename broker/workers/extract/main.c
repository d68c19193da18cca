/* portero-extract: gets the text out of PDF, office files, mail and other charsets. It runs in the
 * content worker's sandbox. This process reads no document: it forks one for each, which can open
 * nothing, and ends it when its time is up. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "broker/shared/worker_limits.h"
#include "broker/workers/extract/document.h"
#include "proto/lockdown.h"
#include "proto/wire.h"
#include "proto/worker_extract.pb-c.h"

enum {
    PROCESSOR_SECONDS = 2,
    WALL_SECONDS = 5, /* which the document's process cannot lift */
    MEMORY_MIB = 512,
};

/* To fork and end a process, and for that to narrow this filter. */
static const int allowed_calls[] = {
    SCMP_SYS(clone),      SCMP_SYS(set_robust_list),
    SCMP_SYS(socketpair), SCMP_SYS(kill),
    SCMP_SYS(wait4),      SCMP_SYS(rt_sigtimedwait),
    SCMP_SYS(seccomp),    SCMP_SYS(prctl),
    SCMP_SYS(setitimer),  SCMP_SYS(dup2),
    SCMP_SYS(dup3),
};

static void send_piece(const struct buf *text, bool is_last, enum examination status)
{
    Portero__ExtractPiece piece = PORTERO__EXTRACT_PIECE__INIT;

    piece.text = (ProtobufCBinaryData){text->length, text->data};
    piece.is_last = is_last;
    piece.status = status;
    if (wire_send(WORKER_SOCKET_FD, &piece.base, NULL, 0) < 0)
        _exit(EXIT_FAILURE);
}

static _Noreturn void read_document(void)
{
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = PROCESSOR_SECONDS}, NULL);
    close(STDERR_FILENO); /* the libraries' warnings quote the document */
    lockdown_syscalls(NULL, 0);

    Portero__ExtractOrder *order = wire_receive(
        WORKER_SOCKET_FD, &portero__extract_order__descriptor, DOCUMENT_MAX_SIZE + MIB, NULL);
    if (order)
        document_extract(order->media_type, order->content.data, order->content.len, send_piece);
    _exit(EXIT_SUCCESS);
}

/* Returns whether it ran out of time. */
static bool reap(pid_t child, const sigset_t *child_ended)
{
    int status = 0;
    bool is_late = sigtimedwait(child_ended, NULL, &(struct timespec){WALL_SECONDS, 0}) < 0;

    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    sigtimedwait(child_ended, NULL, &(struct timespec){0}); /* the signal of that kill */
    return is_late || (WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF);
}

static int take_turn(const sigset_t *child_ended)
{
    Portero__ExtractTurn turn = PORTERO__EXTRACT_TURN__INIT;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        return -1;
    pid_t child = fork();
    if (child == 0) {
        /* The new socket takes the place of the lasting one, which the document must not reach. */
        if (dup2(ends[1], WORKER_SOCKET_FD) < 0 || close(ends[0]) < 0 || close(ends[1]) < 0)
            _exit(EXIT_FAILURE);
        read_document();
    }
    close(ends[1]);
    int sent = wire_send(WORKER_SOCKET_FD, &turn.base, &ends[0], 1);
    close(ends[0]);
    turn.timed_out = child > 0 && reap(child, child_ended);
    return sent < 0 ? -1 : wire_send(WORKER_SOCKET_FD, &turn.base, NULL, 0);
}

int main(void)
{
    sigset_t child_ended;

    lockdown_memory();
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_SETMASK, &child_ended, NULL);
    document_prepare();
    worker_limit_memory(MEMORY_MIB * MIB);
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
    for (;;) {
        AUTO_MESSAGE Portero__ExtractTurn *turn =
            wire_receive(WORKER_SOCKET_FD, &portero__extract_turn__descriptor, KIB, NULL);
        if (!turn || take_turn(&child_ended) < 0)
            return 0;
    }
}
