/* The conversation worker, which starts at the first request to a model. The proxy copies it the
 * bodies over a socket of their own, so the broker sees only what is new in them. The worker can
 * add one TURN record to a request that it was told of, and nothing else. */
#include <sys/socket.h>

#include "broker/mediate/net/net.h"
#include "broker/mediate/sent.h"
#include "proto/channel.h"

struct open_turn {
    LIST_ENTRY(open_turn) link;
    uint64_t seq;
    bool lacks_content;
};

static struct channel *worker;
static LIST_HEAD(, open_turn) turns;
static void (*on_synced)(void);

static void end_turn(struct open_turn *open, Portero__Turn turn)
{
    Portero__Record record = PORTERO__RECORD__INIT;

    turn.problem = open->lacks_content ? "too much to keep" : turn.problem;
    record.kind = PORTERO__RECORD__KIND__TURN;
    record.ref = record.turn = open->seq;
    record.exchange = &turn;
    journal_note(&record);
    LIST_REMOVE(open, link);
    free(open);
}

static void release_waiter(void)
{
    void (*done)(void) = on_synced;

    on_synced = NULL;
    if (done)
        done();
}

static void on_message(void *run, const void *incoming, struct wire_fds *fds UNUSED)
{
    const Portero__FromConversation *message = incoming;
    struct open_turn *open;

    if (message->synced)
        release_waiter();
    LIST_FOREACH (open, &turns, link)
        if (open->seq == message->turn)
            break;
    if (open && message->blob.len && ((const struct run *)run)->grant->keep & KEEP_CONVERSATION)
        open->lacks_content |= !keep_blob(message->blob, &(struct blob){0});
    if (open && message->part)
        services.add_part(message->part);
    if (open && message->ended)
        end_turn(open, *message->ended);
}

static void on_close(void *run UNUSED, const char *problem UNUSED)
{
    Portero__Turn lost = PORTERO__TURN__INIT;

    lost.problem = "the conversation worker did not get to read it";
    channel_free(take_pointer(&worker));
    while (!LIST_EMPTY(&turns))
        end_turn(LIST_FIRST(&turns), lost);
    release_waiter();
}

static int start_worker(const struct run *run, struct fault *fault)
{
    static const struct channel_type type = {.incoming = &portero__from_conversation__descriptor,
                                             .max_size = MAX_KEPT_PART + 2 * SOURCE_MAX_SIZE,
                                             .on_message = on_message,
                                             .on_close = on_close};
    Portero__ConversationSetup setup = PORTERO__CONVERSATION_SETUP__INIT;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(fault, "cannot make a socket");
    AUTO_CLOSE int from = ends[0], to = ends[1], marks = secrets_open_marks(fault);
    int socket = marks < 0 ? -1 : worker_start(WORKER_CONVERSATION, fault);
    if (socket < 0)
        return -1;
    worker = channel_new(run->base, socket, &type, (void *)run);
    setup.keep = (run->grant->keep & KEEP_CONVERSATION) != 0;
    channel_send(worker, &setup.base, (int[]){to, marks}, 2);
    proxy_send(TO_PROXY(tap, TAP, true), &from, 1);
    return 0;
}

int transcript_begin(const struct attempt *attempt, struct fault *fault)
{
    if (!worker && start_worker(attempt->run, fault) < 0)
        return -1;
    struct open_turn *open = xcalloc(1, sizeof(*open));
    open->seq = attempt_seq(attempt);
    LIST_INSERT_HEAD(&turns, open, link);
    return 0;
}

void transcript_sync(void (*done)(void))
{
    on_synced = done;
    if (worker)
        proxy_send(TO_PROXY(sync_tap, SYNC_TAP, true), NULL, 0);
    else
        release_waiter();
}

void transcript_drop(void)
{
    on_close(NULL, NULL);
}

bool transcript_is_open(void)
{
    return worker;
}
