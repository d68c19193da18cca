/* portero-mail: writes one message from the fields that a person approved, and hands it to an SMTP
 * server or writes it to a file of the outbox. It trusts the broker. */
#include <signal.h>
#include <sys/time.h>

#include "broker/shared/worker_limits.h"
#include "broker/workers/mail/message.h"
#include "broker/workers/mail/smtp.h"
#include "proto/io.h"
#include "proto/lockdown.h"
#include "proto/wire.h"

enum {
    MAX_DELIVERY = 8 * 1024 * 1024, /* the fields, and the certificates of --cacert */
    MAX_MEMORY = 128 * 1024 * 1024,
    QUIT_SECONDS = 2,
};

/* Beside the network: reading certificates and resolver settings, and libcurl's look-up thread. */
static const int smtp_calls[] = {
    SCMP_SYS(socket),      SCMP_SYS(socketpair), SCMP_SYS(connect),
    SCMP_SYS(bind),        SCMP_SYS(sendto),     SCMP_SYS(sendmmsg),
    SCMP_SYS(getsockopt),  SCMP_SYS(setsockopt), SCMP_SYS(getsockname),
    SCMP_SYS(getpeername), SCMP_SYS(pipe2),      SCMP_SYS(eventfd2),
    SCMP_SYS(openat),      SCMP_SYS(newfstatat), SCMP_SYS(getdents64),
    SCMP_SYS(uname),       SCMP_SYS(clone),      SCMP_SYS(set_robust_list),
    SCMP_SYS(rseq),        SCMP_SYS(getuid),     SCMP_SYS(geteuid),
    SCMP_SYS(getgid),      SCMP_SYS(getegid),    SCMP_SYS(sched_getaffinity),
    SCMP_SYS(setitimer),
};

static const int outbox_calls[] = {SCMP_SYS(fsync)};

static struct buf compose(const Portero__Mail *mail, const char *newline)
{
    struct buf message = BUF(MESSAGE_MAX_SIZE);

    if (!mail || mail_fields_problem(mail))
        die("the mail worker was given fields that cannot be sent");
    message_write(mail, newline, &message);
    if (message.failed)
        die("out of memory");
    return message;
}

static int tell_broker(Portero__Delivered *report, const struct buf *message)
{
    report->size = message->length;
    return wire_send(WORKER_SOCKET_FD, &report->base, NULL, 0) < 0 ? EXIT_PORTERO : 0;
}

static int write_to_file(const Portero__Mail *mail, int file)
{
    Portero__Delivered report = PORTERO__DELIVERED__INIT;

    lockdown_syscalls(outbox_calls, COUNT(outbox_calls));
    AUTO_BUF struct buf message = compose(mail, "\n");
    report.state = PORTERO__DELIVERED__STATE__SENT;
    if (write_all(file, message.data, message.length) < 0 || fsync(file) < 0) {
        report.state = PORTERO__DELIVERED__STATE__NOT_SENT;
        report.error = strerror(errno);
    }
    return tell_broker(&report, &message);
}

/* The first process of a namespace ignores a signal that has no handler. */
static void on_quit_timeout(int signal_number UNUSED)
{
    _exit(0);
}

static int send_to_server(const Portero__Delivery *delivery)
{
    Portero__Delivered report = PORTERO__DELIVERED__INIT;
    struct smtp *smtp = smtp_new();

    worker_narrow_network_syscalls();
    lockdown_syscalls(smtp_calls, COUNT(smtp_calls));
    AUTO_BUF struct buf message = compose(delivery->mail, "\r\n");
    smtp_send(smtp, delivery, &message, &report);
    int status = tell_broker(&report, &message);

    signal(SIGALRM, on_quit_timeout);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = QUIT_SECONDS}, NULL);
    smtp_free(smtp);
    return status;
}

int main(void)
{
    AUTO_FDS struct wire_fds fds = {0};

    lockdown_memory();
    lockdown_capabilities(NULL, 0);
    worker_limit_memory(MAX_MEMORY);
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size then fails the write */

    AUTO_MESSAGE Portero__Delivery *delivery =
        wire_receive(WORKER_SOCKET_FD, &portero__delivery__descriptor, MAX_DELIVERY, &fds);
    if (!delivery)
        return 0;
    return *delivery->url ? send_to_server(delivery)
                          : write_to_file(delivery->mail, wire_fds_take(&fds, 0));
}
