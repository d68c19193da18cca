#include "broker/observe/attribution.h"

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
    attribution_done *done;
    void *context;
};

/* An order that the worker has not answered. */
struct sent {
    uint64_t snapshot, inquiry; /* one of them is 0 */
};

static struct {
    const struct run *run;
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
} self;

static void advance(void);

static void settle_first(Portero__ContentAnswer__Finding *const *findings, size_t count)
{
    struct inquiry *inquiry = STAILQ_FIRST(&self.inquiries);

    STAILQ_REMOVE_HEAD(&self.inquiries, link);
    inquiry->done(inquiry->context, findings, count);
    free(inquiry->tool);
    free(inquiry->arg);
    free(inquiry->target);
    free(inquiry);
}

/* The snapshot that it was reading is next sent without its markup parsed, and then not at all. */
static void drop_worker(void)
{
    struct inquiry *first = STAILQ_FIRST(&self.inquiries);
    struct snapshot *snapshot = self.sent_count ? spool_find(self.sent[0].snapshot) : NULL;

    if (snapshot)
        snapshot->failures++;
    if (first)
        first->tries++;
    if (++self.failures == MAX_FAILURES)
        run_notice("the content worker keeps failing, so further attempts of this "
                   "run are recorded without a trigger");
    channel_free(take_pointer(&self.channel));
    free(take_pointer(&self.forgotten));
    self.last_snapshot = self.last_inquiry = 0;
    self.sent_count = self.forgotten_count = 0;
}

static bool is_sign(const char *sign)
{
    return *sign && strlen(sign) <= MAX_SIGN &&
           !sign[strspn(sign, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

static bool is_sound(const struct inquiry *inquiry, const Portero__ContentAnswer__Finding *finding)
{
    const struct snapshot *snapshot = spool_find(finding->id);
    size_t excerpt_length = strlen(finding->excerpt);

    if (!snapshot || finding->id > inquiry->last_id || finding->offset > snapshot->length ||
        finding->length > snapshot->length - finding->offset ||
        finding->basis < PORTERO__TRIGGER__BASIS__MENTIONED ||
        finding->basis > PORTERO__TRIGGER__BASIS__INJECTION || finding->n_signs > MAX_SIGNS ||
        excerpt_length > MAX_EXCERPT || !utf8_valid(finding->excerpt, excerpt_length))
        return false;
    for (size_t i = 0; i < finding->n_signs; i++)
        if (!is_sign(finding->signs[i]))
            return false;
    return true;
}

static void on_answer(void *owner UNUSED, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__ContentAnswer *answer = message;
    const struct inquiry *first = STAILQ_FIRST(&self.inquiries);

    if (!self.sent_count) {
        drop_worker();
        advance();
        return;
    }
    struct sent sent = self.sent[0];
    memmove(self.sent, self.sent + 1, --self.sent_count * sizeof(sent));
    self.heard_ms = clock_steady_ms();
    if (first && first->number == sent.inquiry) {
        Portero__ContentAnswer__Finding *sound[MAX_FINDINGS];
        size_t count = 0;
        for (size_t i = 0; i < answer->n_findings && count < COUNT(sound); i++)
            if (is_sound(first, answer->findings[i]))
                sound[count++] = answer->findings[i];
        settle_first(sound, count);
    }
    advance();
}

static void on_close(void *owner UNUSED, const char *problem UNUSED)
{
    drop_worker();
    advance();
}

static const struct channel_type worker_channel = {
    .incoming = &portero__content_answer__descriptor,
    .max_size = 64 * KIB,
    .on_message = on_answer,
    .on_close = on_close,
};

static void send_order(Portero__ContentOrder *order, struct sent sent)
{
    order->forget = self.forgotten;
    order->n_forget = self.forgotten_count;
    channel_send(self.channel, &order->base, NULL, 0);
    self.forgotten_count = 0;
    if (!self.sent_count)
        self.heard_ms = clock_steady_ms();
    self.sent[self.sent_count++] = sent;
}

bool attribution_read(const struct snapshot *snapshot, struct buf *out)
{
    if (!spool_read(snapshot, out))
        return false;
    services.mask(out->data, out->length, false);
    return true;
}

static void send_snapshot(const struct snapshot *snapshot)
{
    Portero__ContentOrder order = PORTERO__CONTENT_ORDER__INIT;
    Portero__ContentOrder__Add add = PORTERO__CONTENT_ORDER__ADD__INIT;
    AUTO_BUF struct buf bytes = BUF(2 * SOURCE_MAX_SIZE);

    self.last_snapshot = snapshot->id;
    if (snapshot->failures > 1 || !attribution_read(snapshot, &bytes))
        return;
    AUTO_FREE char *name = xstrndup(buf_text(&bytes), snapshot->name_length);
    add.id = snapshot->id;
    add.name = name;
    add.content = (ProtobufCBinaryData){snapshot->length, bytes.data + snapshot->name_length};
    add.unparsed = snapshot->failures > 0;
    order.add = &add;
    send_order(&order, (struct sent){.snapshot = snapshot->id});
}

static void send_inquiry(const struct inquiry *inquiry)
{
    Portero__ContentOrder order = PORTERO__CONTENT_ORDER__INIT;
    Portero__ContentOrder__Ask ask = PORTERO__CONTENT_ORDER__ASK__INIT;

    ask.tool = inquiry->tool;
    ask.arg = inquiry->arg;
    ask.target = inquiry->target;
    ask.cwd = self.run->launch->cwd;
    ask.home = self.run->launch->home;
    order.ask = &ask;
    self.last_inquiry = inquiry->number;
    send_order(&order, (struct sent){.inquiry = inquiry->number});
}

/* A question follows the snapshots that were taken before it, and precedes the others. */
static void feed(void)
{
    const struct inquiry *inquiry = STAILQ_FIRST(&self.inquiries);

    while (inquiry && self.sent_count < MAX_UNANSWERED &&
           channel_backlog(self.channel) < MAX_BACKLOG) {
        const struct snapshot *next = spool_after(self.last_snapshot);
        if (inquiry->number <= self.last_inquiry)
            inquiry = STAILQ_NEXT(inquiry, link);
        else if (next && next->id <= inquiry->last_id)
            send_snapshot(next);
        else
            send_inquiry(inquiry);
    }
}

static bool start_worker(void)
{
    struct fault fault;
    int socket = worker_start(WORKER_CONTENT, &fault);

    if (socket < 0)
        drop_worker();
    else
        self.channel = channel_new(self.run->base, socket, &worker_channel, NULL);
    return socket >= 0;
}

static void advance(void)
{
    for (const struct inquiry *first; (first = STAILQ_FIRST(&self.inquiries));) {
        int64_t left = first->deadline_ms - clock_steady_ms();
        if (left <= 0 || first->tries >= MAX_TRIES || self.failures >= MAX_FAILURES) {
            settle_first(NULL, 0);
        } else if (self.channel || start_worker()) {
            feed();
            run_set_timer(self.timer, (uint64_t)(left < SILENCE_MS / 4 ? left : SILENCE_MS / 4));
            return;
        }
    }
    evtimer_del(self.timer);
}

static void on_timer(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    if (self.sent_count && clock_steady_ms() - self.heard_ms >= SILENCE_MS)
        drop_worker();
    advance();
}

static void forget(uint64_t id)
{
    if (id <= self.last_snapshot)
        *APPEND(self.forgotten, self.forgotten_count) = id;
}

void attribution_start(const struct run *run)
{
    self.run = run;
    spool_start(forget);
    self.timer = run_watch(-1, 0, on_timer, NULL, 0);
    STAILQ_INIT(&self.inquiries);
}

static char *field(const char *text)
{
    return xstrndup(text ? text : "", MAX_FIELD);
}

void attribution_ask(const struct request *request, attribution_done *done, void *context)
{
    struct inquiry *inquiry = xcalloc(1, sizeof(*inquiry));

    *inquiry = (struct inquiry){
        .tool = field(request->tool),
        .arg = field(request->arg),
        .target = field(request->target),
        .number = ++self.inquiry_count,
        .last_id = spool_last_id(),
        .deadline_ms = clock_steady_ms() + QUESTION_MS,
        .done = done,
        .context = context,
    };
    STAILQ_INSERT_TAIL(&self.inquiries, inquiry, link);
    run_set_timer(self.timer, 0);
}

bool attribution_is_busy(void)
{
    return !STAILQ_EMPTY(&self.inquiries);
}
