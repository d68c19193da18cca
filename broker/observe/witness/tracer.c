#include "broker/observe/witness/tracer.h"

#include <sys/mman.h>
#include <sys/param.h>

#include "broker/observe/witness/flood.h"
#include "proto/channel.h"
#include "proto/path.h"

enum {
    GATHER_MS = 5 /* for which calls that have passed wait for more, or all for the store */
};

struct inquiry {
    STAILQ_ENTRY(inquiry) link;
    void (*done)(void *context, char *exe);
    void *context;
    char *exe;
};

static STAILQ_HEAD(, inquiry) inquiries = STAILQ_HEAD_INITIALIZER(inquiries);
static const struct run *this_run;
static int tracer_socket;
static struct channel *tracer;
static struct event *due;
static bool is_serving;

/* It takes a copy, which the tracer cannot change. */
static void deliver(struct passed said)
{
    WatchedCall call = PORTERO__WATCHED_CALL__INIT;
    Portero__WatchedCall__Named to = PORTERO__WATCHED_CALL__NAMED__INIT;
    char *last = said.texts + sizeof(said.texts) - 1;

    *last = '\0';
    call.exe = said.texts;
    to.path = MIN(call.exe + strlen(call.exe) + 1, last);
    char *path = MIN(to.path + strlen(to.path) + 1, last);
    call.path = *path == '/' ? path_clean(path) : "/"; /* or `..` would lead out of a scope */
    call.to = &to;
    call.watch = said.watch;
    call.mode = said.mode;
    call.passed_ns = MAX(said.time_ns, 1); /* 0 would say that it is held */
    call.is_late = said.is_late;
    call.use = said.use;
    call.op = said.op;
    call.change = said.change;
    call.is_judged = said.is_judged;
    if (flood_add(&call, &said.version))
        return;
    flood_end();
    witness_see(&call); /* which may begin a series for it */
    flood_add(&call, &said.version);
}

static void deliver_passed(void)
{
    uint64_t count = MIN(tracing->gate / GATE_STEP - tracing->delivered, PASSED_SLOTS);

    for (; count; count--, tracing->delivered++)
        deliver(tracing->passed[tracing->delivered % PASSED_SLOTS]);
    flood_end();
    if (tracing->delivered != tracing->gate / GATE_STEP)
        run_set_timer(due, GATHER_MS);
}

void tracer_catch_up(void)
{
    if (is_serving)
        return;
    tracing->gate &= ~(uint64_t)(GATE_STEP - 1);
    is_serving = true;
    deliver_passed();
    is_serving = false;
}

/* While the store is behind, programs wait, so that no record has to be dropped. */
static void serve(int fd UNUSED, short what UNUSED, void *held)
{
    const struct run_state *state = this_run->state;

    if (!is_revoked(state, "fs.read") && !is_revoked(state, "fs.write"))
        tracing->gate |= state->addition_count ? LEEWAY_IN_SCOPE : LEEWAY_ALL;
    is_serving = true;
    if (held || !journal_is_congested())
        deliver_passed();
    if (held)
        witness_see(held);
    is_serving = false;
    channel_pause(tracer, journal_is_congested());
    if (journal_is_congested())
        run_set_timer(due, GATHER_MS);
}

static void conclude(int fd UNUSED, short what UNUSED, void *argument)
{
    AUTO_FREE struct inquiry *inquiry = argument;
    inquiry->done(inquiry->context, inquiry->exe);
}

static void on_report(void *owner UNUSED, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__TracerReport *report = message;
    struct inquiry *first = STAILQ_FIRST(&inquiries);

    if (report->held) {
        report->held->is_late = false; /* only one that has passed is ever added to a flood */
        serve(-1, 0, report->held);
    } else if (report->identified && first) {
        STAILQ_REMOVE_HEAD(&inquiries, link);
        first->exe = *report->exe ? xstrdup(report->exe) : NULL;
        conclude(-1, 0, first);
    } else {
        run_set_timer(due, GATHER_MS);
    }
}

static void on_close(void *owner UNUSED, const char *problem UNUSED)
{
    run_end(EXIT_PORTERO, "portero-tracer ended, so programs can no longer be watched");
    while (!STAILQ_EMPTY(&inquiries))
        on_report(NULL, &(Portero__TracerReport){.identified = true, .exe = ""}, NULL);
}

void tracer_start(void)
{
    AUTO_CLOSE int memory = memfd_create("portero-tracing", MFD_CLOEXEC);
    Portero__TracerOrder first = PORTERO__TRACER_ORDER__INIT;
    struct fault fault;

    if (memory < 0 || ftruncate(memory, sizeof(*tracing)) < 0)
        die("cannot share memory with the tracer: %s", strerror(errno));
    if ((tracer_socket = role_start("tracer", &first.base, memory, &(pid_t){0}, &fault)) < 0)
        die("%s", fault.text);
    tracing_map(memory);
}

void tracer_set_up(const struct run *run, Portero__Grant *grant)
{
    static const struct channel_type type = {.incoming = &portero__tracer_report__descriptor,
                                             .max_size = 64 * KIB,
                                             .on_message = on_report,
                                             .on_close = on_close};
    Portero__TracerOrder order = PORTERO__TRACER_ORDER__INIT;

    this_run = run;
    due = run_watch(-1, 0, serve, NULL, 0);
    tracer = channel_new(run->base, tracer_socket, &type, NULL);
    order.grant = grant;
    order.hidden = run->system ? (char *)run->state_path : "";
    rights_use(RIGHTS_CAPSULE);
    order.uid = geteuid();
    order.gid = getegid();
    rights_use(RIGHTS_OWN);
    channel_send(tracer, &order.base, NULL, 0);
}

void tracer_watch(uint32_t number, const struct grant *grant, int listener, int root)
{
    Portero__TracerOrder order = PORTERO__TRACER_ORDER__INIT;

    for (uint32_t i = 0; i < this_run->grant->entry_count; i++)
        if (this_run->grant->entries[i].jail == grant)
            order.jail = i + 1;
    order.watch = number;
    order.witness = grant->witness;
    channel_send(tracer, &order.base, (int[]){listener, root},
                 root >= 0 && (order.jail || grant == this_run->grant) ? 2 : 1);
}

void tracer_identify(pid_t pid, void (*done)(void *context, char *exe), void *context)
{
    Portero__TracerOrder order = PORTERO__TRACER_ORDER__INIT;
    struct inquiry *inquiry = xcalloc(1, sizeof(*inquiry));
    uint8_t slot = (uint8_t)pid;
    bool is_known = pid && tracing->pids[slot] == pid;

    *inquiry = (struct inquiry){
        {0}, done, context, xstrndup(tracing->exes[slot], sizeof(*tracing->exes) - 1)};
    if (is_known && atomic_compare_exchange_strong(&tracing->pids[slot], &(pid_t){pid}, 0) &&
        event_base_once(this_run->base, -1, EV_TIMEOUT, conclude, inquiry, NULL) == 0)
        return;
    free(inquiry->exe);
    STAILQ_INSERT_TAIL(&inquiries, inquiry, link);
    order.identify = pid ? pid : -1;
    channel_send(tracer, &order.base, NULL, 0);
}
