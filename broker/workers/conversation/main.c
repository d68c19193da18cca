/* portero-conversation: reads what a run sends to models and gets from them. The proxy copies it
 * the bodies, and never waits for it. It has no network, no files and no key, only the hashes by
 * which it masks stored secrets. Nothing that it says decides anything. */
#include <openssl/sha.h>
#include <sched.h>
#include <signal.h>
#include <sodium.h>
#include <sys/prctl.h>
#include <sys/time.h>

#include "broker/shared/api_json.h"
#include "broker/shared/worker_limits.h"
#include "broker/workers/conversation/turns.h"
#include "proto/lockdown.h"
#include "proto/wire.h"

enum {
    MAX_MEMORY = 1024 * 1024 * 1024,
    MAX_HEARD = 1024 * 1024,
    STEP_SECONDS = 10, /* of processor time; then the broker starts another worker */
};

static void tell_broker(const Portero__FromConversation *message)
{
    if (wire_send(WORKER_SOCKET_FD, &message->base, NULL, 0) < 0)
        _exit(EXIT_PORTERO);
}

/* The first process of a namespace ignores a signal that has no handler. */
static void give_up(int signal_number UNUSED)
{
    _exit(EXIT_PORTERO);
}

static void lock_down(void)
{
    static const int calls[] = {SCMP_SYS(setitimer)};

    prctl(PR_SET_NAME, "portero-conversation");
    signal(SIGPROF, give_up);
    /* So that waking it does not take the processor from the proxy. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    json_object_seed(0);
    if (sodium_init() < 0 || !SHA256((const uint8_t *)"", 0, (uint8_t[SHA256_DIGEST_LENGTH]){0}))
        die("the conversation worker cannot set up its hashes");
    worker_limit_memory(MAX_MEMORY);
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(calls, COUNT(calls));
}

int main(void)
{
    struct wire_fds fds = {0};

    lockdown_memory();
    lock_down();
    const Portero__ConversationSetup *setup =
        wire_receive(WORKER_SOCKET_FD, &portero__conversation_setup__descriptor, KIB, &fds);
    if (!setup)
        return 0;
    int proxy = wire_fds_take(&fds, 0);
    struct turns turns = {
        .tell = tell_broker, .rules = leak_rules_new(wire_fds_take(&fds, 1)), .keep = setup->keep};

    for (;;) {
        AUTO_MESSAGE Portero__Overheard *heard =
            wire_receive(proxy, &portero__overheard__descriptor, MAX_HEARD, NULL);
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = STEP_SECONDS}, NULL);
        if (!heard)
            break;
        turns_take(&turns, heard);
    }
    turns_end(&turns);
    _exit(0);
}
