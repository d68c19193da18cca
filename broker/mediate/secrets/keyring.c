/* The channel to portero-keyring. Only its start and its exit are waited for. A question that it
 * cannot answer fails, so no request gets a key or passes a cap without it. */
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "broker/mediate/secrets/part.h"
#include "proto/channel.h"

#define MAX_MESSAGE (32 * MIB)
#define ENDED "portero-keyring has ended; start the run again"
#define STALLED "portero-keyring does not answer; check the disk of the state folder"

enum {
    STALL_MS = 10 * 1000, /* of silence; less than the broker waits for a part at the end */
    EXIT_MS = 1000,
};

struct question {
    TAILQ_ENTRY(question) link;
    uint64_t id;
    bool admits; /* a CHOOSE or a RESERVE, which may wait for a secret's command */
    keyring_done *done;
    void *context;
};

static TAILQ_HEAD(, question) questions = TAILQ_HEAD_INITIALIZER(questions);
static struct channel *channel;
static struct event *watchdog;
static pid_t process;
static Portero__FromKeyring failure = PORTERO__FROM_KEYRING__INIT; /* while it has an `error` */
static Portero__FromKeyring *placeholders;

static void answer_with(struct question *question, const Portero__FromKeyring *answer)
{
    TAILQ_REMOVE(&questions, question, link);
    question->done(question->context, answer);
    free(question);
}

static void fail_questions(char *why)
{
    failure.error = why;
    while (!TAILQ_EMPTY(&questions))
        answer_with(TAILQ_FIRST(&questions), &failure);
}

static void on_silence(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    if (!TAILQ_EMPTY(&questions))
        fail_questions(STALLED);
}

static void on_close(void *owner UNUSED, const char *why UNUSED)
{
    fail_questions(ENDED);
}

/* A secret's command may outlast the wind-down, and what waits for it must still be recorded. */
static void refuse_waiting(void)
{
    Portero__FromKeyring answer = PORTERO__FROM_KEYRING__INIT;

    answer.error = "the run ended before the secret's command did";
    for (struct question *question = TAILQ_FIRST(&questions), *next; question; question = next) {
        next = TAILQ_NEXT(question, link);
        if (question->admits)
            answer_with(question, &answer);
    }
}

static void run_vault(const Portero__FromKeyring *asked)
{
    Portero__ToKeyring answer = PORTERO__TO_KEYRING__INIT;
    struct fault fault = {0};
    AUTO_CLOSE int socket = worker_start_vault(asked->run_vault, &fault);

    answer.id = asked->id;
    answer.step = PORTERO__TO_KEYRING__STEP__VAULT;
    answer.problem = fault.text;
    channel_send(channel, &answer.base, &socket, socket >= 0);
}

static void on_message(void *run, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__FromKeyring *said = message;
    struct question *question = TAILQ_FIRST(&questions);

    failure.error = "";
    run_set_timer(watchdog, STALL_MS);
    while (question && question->id != said->id)
        question = TAILQ_NEXT(question, link);
    if (said->n_placeholders) {
        wire_free(&placeholders);
        placeholders = wire_copy(&said->base);
    } else if (*said->run_vault) {
        run_vault(said);
    } else if (question) {
        answer_with(question, said);
    } else if (!said->id && ((const struct run *)run)->ending) { /* a command's heartbeat */
        refuse_waiting();
    }
    if (said->credential && said->credential->value.len)
        explicit_bzero(said->credential->value.data, said->credential->value.len);
}

/* A keyring that has stalled still gets each END, and so releases what it reserved too late. */
void keyring_ask(Portero__ToKeyring *request, keyring_done *done, void *context)
{
    static uint64_t last_id;
    struct question *question = xcalloc(1, sizeof(*question));

    *question = (struct question){.id = request->id = ++last_id, .done = done, .context = context};
    question->admits = request->step == PORTERO__TO_KEYRING__STEP__CHOOSE ||
                       request->step == PORTERO__TO_KEYRING__STEP__RESERVE;
    if (TAILQ_EMPTY(&questions))
        run_set_timer(watchdog, STALL_MS);
    TAILQ_INSERT_TAIL(&questions, question, link);
    if (channel && (!*failure.error || request->step == PORTERO__TO_KEYRING__STEP__END))
        channel_send(channel, &request->base, NULL, 0);
    if (*failure.error)
        answer_with(question, &failure);
}

const Portero__FromKeyring *keyring_placeholders(void)
{
    return placeholders;
}

int keyring_start(const struct run *run, const Portero__KeyringSetup *setup, struct fault *fault)
{
    static const struct channel_type type = {.incoming = &portero__from_keyring__descriptor,
                                             .max_size = MAX_MESSAGE,
                                             .on_message = on_message,
                                             .on_close = on_close};
    int socket = role_start("keyring", &setup->base, run->state_folder, &process, fault);

    if (socket < 0)
        return -1;
    placeholders = wire_receive(socket, type.incoming, MAX_MESSAGE, NULL);
    channel = channel_new(run->base, socket, &type, (void *)run);
    watchdog = run_watch(-1, 0, on_silence, NULL, 0);
    if (placeholders && !*placeholders->error)
        return 0;
    keyring_stop();
    return fail(fault, "%s",
                placeholders ? placeholders->error
                             : "portero-keyring did not start; reinstall Portero");
}

void keyring_stop(void)
{
    if (!channel)
        return;
    AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, process, 0);

    failure.error = ENDED;
    channel_free(take_pointer(&channel));
    if (poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, EXIT_MS) <= 0)
        syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, NULL, 0);
    waitpid(process, NULL, WNOHANG);
}
