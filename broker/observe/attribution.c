#include "broker/observe/attribution.h"

#include "broker/core/worker.h"
#include "broker/workers/content/analysis.h"
#include "proto/channel.h"
#include "proto/text.h"

enum {
    QUESTION_MS = 10000,
    SILENCE_MS = 8000, /* on one order; then the worker is taken to be stuck */
    MAX_TRIES = 3,     /* workers that may end during one question */
    MAX_FAILURES = 16, /* in a run */
    MAX_UNANSWERED = 32,
    MAX_BACKLOG = 256 * 1024,
    MAX_FIELD = 8192,
    MAX_SIGNS = 32,
    MAX_SIGN = 32,
};

struct inquiry {
    STAILQ_ENTRY(inquiry) link;
    char *tool, *arg, *target;
    uint64_t number, last_id;
    int64_t deadline_ms;
    unsigned tries;
    analyst_done *done;
    void *context;
};

/* An order that the worker has not answered. */
struct sent {
    uint64_t snapshot, inquiry; /* one of them is 0 */
};

struct analyst {
    struct run *run;
    struct spool *spool;
    bool (*read)(struct run *run, const struct snapshot *snapshot, struct buf *out);
    struct event *timer;
    STAILQ_HEAD(, inquiry) inquiries;
    uint64_t inquiry_count;
    unsigned failures;

    /* Of the present worker. */
    struct channel *channel;
    uint64_t last_snapshot, last_inquiry;
    struct sent sent[MAX_UNANSWERED];
    size_t sent_count;
    int64_t heard_ms;
    uint64_t *forgotten;
    size_t forgotten_count;
};

static void advance(struct analyst *analyst);

static void settle_first(struct analyst *analyst, Portero__ContentAnswer__Finding *const *findings,
                         size_t count)
{
    struct inquiry *inquiry = STAILQ_FIRST(&analyst->inquiries);

    STAILQ_REMOVE_HEAD(&analyst->inquiries, link);
    inquiry->done(inquiry->context, findings, count);
    free(inquiry->tool);
    free(inquiry->arg);
    free(inquiry->target);
    free(inquiry);
}

/* The snapshot that it was reading is next sent without its markup parsed, and then not at all. */
static void drop_worker(struct analyst *analyst)
{
    struct inquiry *first = STAILQ_FIRST(&analyst->inquiries);
    struct snapshot *snapshot =
        analyst->sent_count ? spool_find(analyst->spool, analyst->sent[0].snapshot) : NULL;

    if (snapshot)
        snapshot->failures++;
    if (first)
        first->tries++;
    if (++analyst->failures == MAX_FAILURES)
        run_notice(analyst->run, "the content worker keeps failing, so further attempts of this "
                                 "run are recorded without a trigger");
    channel_free(take_pointer(&analyst->channel));
    free(take_pointer(&analyst->forgotten));
    analyst->last_snapshot = analyst->last_inquiry = 0;
    analyst->sent_count = analyst->forgotten_count = 0;
}

static bool is_sign(const char *sign)
{
    return *sign && strlen(sign) <= MAX_SIGN &&
           !sign[strspn(sign, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

static bool is_sound(struct analyst *analyst, const struct inquiry *inquiry,
                     const Portero__ContentAnswer__Finding *finding)
{
    const struct snapshot *snapshot = spool_find(analyst->spool, finding->id);
    size_t excerpt_length = strlen(finding->excerpt);

    if (!snapshot || finding->id > inquiry->last_id || finding->offset > snapshot->length ||
        finding->length > snapshot->length - finding->offset ||
        finding->basis < PORTERO__TRIGGER__BASIS__MENTIONED ||
        finding->basis > PORTERO__TRIGGER__BASIS__INJECTION || finding->n_signs > MAX_SIGNS ||
        excerpt_length > ANALYSIS_MAX_EXCERPT || !utf8_valid(finding->excerpt, excerpt_length))
        return false;
    for (size_t i = 0; i < finding->n_signs; i++)
        if (!is_sign(finding->signs[i]))
            return false;
    return true;
}

static void on_answer(void *owner, const void *message, struct wire_fds *fds UNUSED)
{
    struct analyst *analyst = owner;
    const Portero__ContentAnswer *answer = message;
    const struct inquiry *first = STAILQ_FIRST(&analyst->inquiries);

    if (!analyst->sent_count) {
        drop_worker(analyst);
        advance(analyst);
        return;
    }
    struct sent sent = analyst->sent[0];
    memmove(analyst->sent, analyst->sent + 1, --analyst->sent_count * sizeof(sent));
    analyst->heard_ms = clock_steady_ms();
    if (first && first->number == sent.inquiry) {
        Portero__ContentAnswer__Finding *sound[ANALYSIS_MAX_FINDINGS];
        size_t count = 0;
        for (size_t i = 0; i < answer->n_findings && count < COUNT(sound); i++)
            if (is_sound(analyst, first, answer->findings[i]))
                sound[count++] = answer->findings[i];
        settle_first(analyst, sound, count);
    }
    advance(analyst);
}

static void on_close(void *owner, const char *problem UNUSED)
{
    drop_worker(owner);
    advance(owner);
}

static const struct channel_type worker_channel = {
    .incoming = &portero__content_answer__descriptor,
    .max_size = 64 * KIB,
    .on_message = on_answer,
    .on_close = on_close,
};

static void send_order(struct analyst *analyst, Portero__ContentOrder *order, struct sent sent)
{
    order->forget = analyst->forgotten;
    order->n_forget = analyst->forgotten_count;
    channel_send(analyst->channel, &order->base, NULL, 0);
    analyst->forgotten_count = 0;
    if (!analyst->sent_count)
        analyst->heard_ms = clock_steady_ms();
    analyst->sent[analyst->sent_count++] = sent;
}

static void send_snapshot(struct analyst *analyst, const struct snapshot *snapshot)
{
    Portero__ContentOrder order = PORTERO__CONTENT_ORDER__INIT;
    Portero__ContentOrder__Add add = PORTERO__CONTENT_ORDER__ADD__INIT;
    AUTO_BUF struct buf bytes = BUF(2 * ANALYSIS_MAX_SIZE);

    analyst->last_snapshot = snapshot->id;
    if (snapshot->failures > 1 || !analyst->read(analyst->run, snapshot, &bytes))
        return;
    AUTO_FREE char *name = xstrndup(buf_text(&bytes), snapshot->name_length);
    add.id = snapshot->id;
    add.name = name;
    add.content = (ProtobufCBinaryData){snapshot->length, bytes.data + snapshot->name_length};
    add.unparsed = snapshot->failures > 0;
    order.add = &add;
    send_order(analyst, &order, (struct sent){.snapshot = snapshot->id});
}

static void send_inquiry(struct analyst *analyst, const struct inquiry *inquiry)
{
    Portero__ContentOrder order = PORTERO__CONTENT_ORDER__INIT;
    Portero__ContentOrder__Ask ask = PORTERO__CONTENT_ORDER__ASK__INIT;

    ask.tool = inquiry->tool;
    ask.arg = inquiry->arg;
    ask.target = inquiry->target;
    ask.cwd = analyst->run->launch->cwd;
    ask.home = analyst->run->launch->home;
    order.ask = &ask;
    analyst->last_inquiry = inquiry->number;
    send_order(analyst, &order, (struct sent){.inquiry = inquiry->number});
}

/* A question follows the snapshots that were taken before it, and precedes the others. */
static void feed(struct analyst *analyst)
{
    const struct inquiry *inquiry = STAILQ_FIRST(&analyst->inquiries);

    while (inquiry && analyst->sent_count < MAX_UNANSWERED &&
           channel_backlog(analyst->channel) < MAX_BACKLOG) {
        const struct snapshot *next = spool_after(analyst->spool, analyst->last_snapshot);
        if (inquiry->number <= analyst->last_inquiry)
            inquiry = STAILQ_NEXT(inquiry, link);
        else if (next && next->id <= inquiry->last_id)
            send_snapshot(analyst, next);
        else
            send_inquiry(analyst, inquiry);
    }
}

static bool start_worker(struct analyst *analyst)
{
    struct fault fault;
    int socket = worker_start(analyst->run, WORKER_CONTENT, &fault);

    if (socket < 0)
        drop_worker(analyst);
    else
        analyst->channel = channel_new(analyst->run->base, socket, &worker_channel, analyst);
    return socket >= 0;
}

static void wake_in(struct analyst *analyst, int64_t ms)
{
    evtimer_add(analyst->timer, (&(struct timeval){ms / 1000, ms % 1000 * 1000}));
}

static void advance(struct analyst *analyst)
{
    for (const struct inquiry *first; (first = STAILQ_FIRST(&analyst->inquiries));) {
        int64_t left = first->deadline_ms - clock_steady_ms();
        if (left <= 0 || first->tries >= MAX_TRIES || analyst->failures >= MAX_FAILURES) {
            settle_first(analyst, NULL, 0);
        } else if (analyst->channel || start_worker(analyst)) {
            feed(analyst);
            wake_in(analyst, left < SILENCE_MS / 4 ? left : SILENCE_MS / 4);
            return;
        }
    }
    evtimer_del(analyst->timer);
}

static void on_timer(int fd UNUSED, short what UNUSED, void *owner)
{
    struct analyst *analyst = owner;

    if (analyst->sent_count && clock_steady_ms() - analyst->heard_ms >= SILENCE_MS)
        drop_worker(analyst);
    advance(analyst);
}

struct analyst *analyst_new(struct run *run, struct spool *spool,
                            bool (*read)(struct run *, const struct snapshot *, struct buf *))
{
    struct analyst *analyst = xcalloc(1, sizeof(*analyst));

    *analyst = (struct analyst){.run = run, .spool = spool, .read = read};
    STAILQ_INIT(&analyst->inquiries);
    if (!(analyst->timer = evtimer_new(run->base, on_timer, analyst)))
        die("out of memory");
    return analyst;
}

static char *field(const char *text)
{
    return xstrndup(text ? text : "", MAX_FIELD);
}

void analyst_ask(struct analyst *analyst, const struct request *request, analyst_done *done,
                 void *context)
{
    struct inquiry *inquiry = xcalloc(1, sizeof(*inquiry));

    *inquiry = (struct inquiry){
        .tool = field(request->tool),
        .arg = field(request->arg),
        .target = field(request->target),
        .number = ++analyst->inquiry_count,
        .last_id = spool_last_id(analyst->spool),
        .deadline_ms = clock_steady_ms() + QUESTION_MS,
        .done = done,
        .context = context,
    };
    STAILQ_INSERT_TAIL(&analyst->inquiries, inquiry, link);
    wake_in(analyst, 0);
}

void analyst_forget(struct analyst *analyst, uint64_t id)
{
    if (id <= analyst->last_snapshot)
        *APPEND(analyst->forgotten, analyst->forgotten_count) = id;
}

bool analyst_is_busy(const struct analyst *analyst)
{
    return !STAILQ_EMPTY(&analyst->inquiries);
}
