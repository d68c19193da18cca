/* portero-keyring: the stored secrets and ledgers of one run. The broker starts it if the grant
 * names a secret, with their socket as descriptor 3. It trusts the broker, and may wait for the
 * disk. It can open no file itself: opener.c hands it those of the grant's secrets. */
#include <signal.h>
#include <sodium.h>
#include <sys/stat.h>

#include "broker/shared/worker.h"
#include "broker/workers/keyring/keyring.h"
#include "proto/channel.h"
#include "proto/lockdown.h"

#define MAX_MESSAGE (16 * MIB)

static const int allowed_calls[] = {
    SCMP_SYS(newfstatat), SCMP_SYS(statx),     SCMP_SYS(pread64),
    SCMP_SYS(fsync),      SCMP_SYS(fdatasync), SCMP_SYS(wait4),
};

struct keyring keyring;

void keyring_send(const Portero__FromKeyring *message)
{
    channel_send(keyring.broker, &message->base, NULL, 0);
}

struct event *keyring_event(int fd, short what, event_callback_fn function, void *context)
{
    struct event *event = event_new(keyring.base, fd, what, function, context);

    if (!event)
        die("out of memory");
    return event;
}

void keyring_watch(struct event *event, int seconds)
{
    if (event_add(event, seconds ? &(struct timeval){.tv_sec = seconds} : NULL) < 0)
        die("cannot add to the event loop");
}

static void on_message(void *owner UNUSED, const void *message, struct wire_fds *fds)
{
    const Portero__ToKeyring *request = message;

    if (request->step == PORTERO__TO_KEYRING__STEP__VAULT)
        fetch_take_vault(request, wire_fds_take(fds, 0));
    else
        use_take_step(request);
}

static void on_close(void *owner UNUSED, const char *problem UNUSED)
{
    opener_stop();
    _exit(0);
}

int main(void)
{
    static const struct channel_type type = {.incoming = &portero__to_keyring__descriptor,
                                             .max_size = MAX_MESSAGE,
                                             .max_fds = 1,
                                             .on_message = on_message,
                                             .on_close = on_close};
    Portero__FromKeyring failure = PORTERO__FROM_KEYRING__INIT;
    struct wire_fds fds = {0};
    struct fault fault;

    lockdown_memory();
    lockdown_capabilities(NULL, 0);
    umask(077);
    signal(SIGTERM, SIG_IGN); /* a broker that is told to stop still has requests to settle */
    keyring.setup =
        wire_receive(WORKER_SOCKET_FD, &portero__keyring_setup__descriptor, MAX_MESSAGE, &fds);
    if (!keyring.setup || (keyring.state = wire_fds_take(&fds, 0)) < 0)
        die("portero-keyring is started by portero-broker");
    opener_start();
    if (sodium_init() < 0 || !(keyring.base = event_base_new()))
        die("cannot start libsodium or libevent");
    keyring.broker = channel_new(keyring.base, WORKER_SOCKET_FD, &type, NULL);
    int watching = entries_watch(&fault);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));

    failure.error = fault.text;
    if (watching < 0 || entries_check(&fault) < 0)
        keyring_send(&failure);
    else
        entries_send_placeholders();
    event_base_dispatch(keyring.base);
    die("the event loop failed");
}
