/* The broker's side of portero-sources. Events go to it in batches, and nothing here waits for it
 * or looks into what was read. It starts when there is a first source. */
#include "broker/observe/sources.h"

#include <sodium.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "broker/observe/notes.h"
#include "broker/policy/match.h"
#include "proto/channel.h"
#include "proto/worker_sources.pb-c.h"

typedef Portero__SourcesEvent Event;

enum {
    BATCH_MS = 5,
    BATCH_BYTES = 64 * 1024,
    ANSWER_MS = 12000,
    MAX_FAILURES = 3,
    MAX_FIELD = 8192,
    MAX_BACKLOG = 128 * 1024 * 1024,
    /* At an ordinary pace small files are copied at once, before the agent can change them. */
    COPIES_A_SECOND = 256,
    MAX_COPY = 128 * 1024,
};

struct waiter {
    STAILQ_ENTRY(waiter) link;
    triggers_found *found;
    void *context;
};

static struct {
    const struct run *run;
    struct event *due, *overdue;
    STAILQ_HEAD(, waiter) waiters;
    size_t file_backlog; /* past this, a queued descriptor would crowd out the broker's own */
    int64_t started_ns, second;
    unsigned copies, failures;
    size_t given_up; /* questions that are no longer waited for */
    uint64_t epoch;
    struct capsule *agent; /* once it has made a flood of reads */
    uint8_t ticket_key[crypto_shorthash_KEYBYTES];

    struct channel *channel;
    Portero__SourcesOrder batch;
    struct wire_fds fds;
    size_t batch_bytes;
    /* Counts of the events of the present worker. */
    uint64_t given, to_sync, syncing, synced, finishing, finished;
} self = {.batch = PORTERO__SOURCES_ORDER__INIT};

#define EVENT(member, value)                                                       \
    ((Event){.base = PROTOBUF_C_MESSAGE_INIT(&portero__sources_event__descriptor), \
             .member = (value)})

static void send_batch(void)
{
    if (self.channel && self.batch.n_events)
        channel_send(self.channel, &self.batch.base, self.fds.fd, self.fds.count);
    while (self.batch.n_events)
        free(self.batch.events[--self.batch.n_events].data);
    free(take_pointer(&self.batch.events));
    wire_fds_close(&self.fds);
    self.batch_bytes = 0;
}

/* Takes the fd, if it is not -1. */
static void give(Event event, int fd)
{
    event.has_fd = fd >= 0;
    *APPEND(self.batch.events, self.batch.n_events) = wire_packed(&event.base);
    self.batch_bytes += self.batch.events[self.batch.n_events - 1].len;
    if (fd >= 0)
        self.fds.fd[self.fds.count++] = fd;
    self.given++;
    if (self.batch_bytes >= BATCH_BYTES || self.fds.count == WIRE_MAX_FDS)
        send_batch();
    if (!evtimer_pending(self.due, NULL))
        run_set_timer(self.due, BATCH_MS);
}

static void on_synced(void)
{
    self.synced = self.syncing;
    self.syncing = 0;
    if (self.channel)
        give(EVENT(synced, self.synced), -1);
    send_batch();
}

/* An attempt can overtake the parsing of the turn that led to it, so the worker holds it back. */
static void on_due(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    if (self.channel)
        channel_pause(self.channel, journal_is_congested());
    if (!self.syncing && self.synced < self.to_sync) {
        self.syncing = self.to_sync;
        services.sync_parts(on_synced);
    }
    send_batch();
    if (journal_is_congested())
        run_set_timer(self.due, BATCH_MS);
}

static void answer_first(const Portero__WorkerNote *answer, const char *excerpt)
{
    AUTO_FREE struct waiter *waiter = STAILQ_FIRST(&self.waiters);
    const Portero__Record *said = answer ? answer->record : NULL;
    Portero__Trigger *triggers[MAX_FINDINGS] = {said ? said->trigger : NULL};
    size_t count = triggers[0] ? MIN(1 + said->n_candidates, MAX_FINDINGS) : 0;

    STAILQ_REMOVE_HEAD(&self.waiters, link);
    evtimer_del(self.overdue);
    if (!STAILQ_EMPTY(&self.waiters))
        run_set_timer(self.overdue, ANSWER_MS);
    for (size_t i = 1; i < count; i++)
        triggers[i] = said->candidates[i - 1];
    if (count)
        notes_add_blobs(answer);
    waiter->found(waiter->context, triggers, count, excerpt);
}

static void drop_worker(void *owner UNUSED, const char *problem UNUSED)
{
    run_notice("portero-sources failed, so what was read until now cannot be a trigger");
    channel_free(take_pointer(&self.channel));
    send_batch();
    self.given = self.to_sync = self.synced = self.finishing = self.finished = 0;
    self.given_up = 0;
    self.failures++;
    while (!STAILQ_EMPTY(&self.waiters))
        answer_first(NULL, NULL);
}

static void on_overdue(int fd UNUSED, short what UNUSED, void *argument UNUSED)
{
    for (; !STAILQ_EMPTY(&self.waiters); self.given_up++)
        answer_first(NULL, NULL);
}

uint64_t sources_ticket(const char *path)
{
    uint64_t ticket;

    crypto_shorthash((uint8_t *)&ticket, (const uint8_t *)path, strlen(path), self.ticket_key);
    return ticket;
}

static void describe_file(Portero__SourcesEvent__Source *source, int fd)
{
    struct stat status = {.st_size = -1};

    if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)))
        status.st_size = 0;
    source->is_file = true;
    source->size = status.st_size;
    source->modified_ns = TIME_NS(status.st_mtim);
    /* Once the run is marked, what it wrote itself may hold private data. */
    source->is_private = private_covers(self.run->grant, source->name) ||
                         (self.run->state->private_read &&
                          status.st_ctim.tv_sec + 1 >= self.started_ns / 1000000000);
}

static void give_wanted(Portero__SourcesEvent__Source source)
{
    int fd = -1;

    if (source.ticket == sources_ticket(source.name) &&
        channel_backlog(self.channel) <= self.file_backlog)
        fd = files_read(self.agent, &(struct resolved){source.name, .fd = -1});
    describe_file(&source, fd);
    give(EVENT(opened, &source), fd);
}

static void on_report(void *owner UNUSED, const void *message, struct wire_fds *fds UNUSED)
{
    const Portero__SourcesReport *report = message;

    for (size_t i = 0; i < report->n_notes; i++)
        notes_add(self.run, report->notes[i]);
    if (report->answer && self.given_up)
        self.given_up--;
    else if (report->answer && !STAILQ_EMPTY(&self.waiters))
        answer_first(report->answer, report->excerpt);
    for (size_t i = 0; i < report->n_wanted; i++)
        give_wanted(*report->wanted[i]);
    if (report->wants_content_worker)
        give(EVENT(content_worker, true), worker_start(WORKER_CONTENT, &(struct fault){0}));
    self.finished = MAX(self.finished, report->finished);
    if (report->wants_content_worker || report->n_wanted || journal_is_congested())
        event_active(self.due, EV_TIMEOUT, 0);
}

static void start_worker(void)
{
    static const struct channel_type type = {.incoming = &portero__sources_report__descriptor,
                                             .max_size = 32 * MIB,
                                             .on_message = on_report,
                                             .on_close = drop_worker};
    Portero__SourcesEvent__Setup setup = PORTERO__SOURCES_EVENT__SETUP__INIT;
    struct fault fault;

    AUTO_CLOSE int marks = services.open_marks(&fault);
    int socket = marks < 0 ? -1 : worker_start(WORKER_SOURCES, &fault);
    if (socket < 0) {
        drop_worker(NULL, NULL);
        return;
    }
    /* Descriptors in flight count against every program of this user, so few may be. */
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){BATCH_BYTES / 2}, sizeof(int));
    self.channel = channel_new(self.run->base, socket, &type, NULL);
    setup.cwd = self.run->launch->cwd;
    setup.home = self.run->launch->home;
    setup.argv = self.run->launch->argv;
    setup.n_argv = self.run->launch->n_argv;
    setup.keep_sources = (self.run->grant->keep & KEEP_SOURCES) != 0;
    setup.keep_conversation = (self.run->grant->keep & KEEP_CONVERSATION) != 0;
    give(EVENT(setup, &setup), take_fd(&marks));
}

/* Whether the worker runs, and is not too far behind. */
static bool can_give(void)
{
    if (!self.channel && self.failures < MAX_FAILURES)
        start_worker();
    return self.channel && channel_backlog(self.channel) < MAX_BACKLOG;
}

static Portero__SourcesEvent__Source source_of(const struct attempt *attempt, const char *name)
{
    Portero__SourcesEvent__Source source = PORTERO__SOURCES_EVENT__SOURCE__INIT;

    source.number = attempt ? attempt->number : 0;
    source.seq = attempt ? attempt_first_seq(attempt) : 0;
    source.time_ns = attempt && !source.seq ? attempt->time_ns : clock_wall_ns();
    source.name = (char *)name;
    return source;
}

static bool may_copy(int64_t size)
{
    int64_t second = clock_steady_ms() / 1000;

    self.copies = second == self.second ? self.copies : 0;
    self.second = second;
    return size <= MAX_COPY && self.copies++ < COPIES_A_SECOND;
}

void sources_add_file(const struct attempt *attempt, int fd)
{
    Portero__SourcesEvent__Source source = source_of(attempt, attempt->request.path);
    AUTO_CLOSE int file = fd;
    AUTO_FREE uint8_t *copy = NULL;

    describe_file(&source, fd);
    if (!source.size || !can_give())
        return;
    if (fd >= 0 && may_copy(source.size)) {
        copy = xreallocarray(NULL, (size_t)source.size, 1);
        ssize_t length = pread(fd, copy, (size_t)source.size, 0);
        source.content = (ProtobufCBinaryData){(size_t)MAX(length, 0), copy};
    }
    if (copy || channel_backlog(self.channel) > self.file_backlog)
        close_fd(&file);
    give(EVENT(source, &source), take_fd(&file));
}

void sources_add_late(struct capsule *agent, const struct buf *reads)
{
    self.agent = self.agent ? self.agent : capsule_ref(agent);
    if (reads->failed)
        die("out of memory");
    if ((agent || self.channel) && can_give())
        give(EVENT(late, ((ProtobufCBinaryData){reads->length, reads->data})), -1);
    self.to_sync = self.given;
}

void sources_add_bytes(const struct attempt *attempt, const char *name, const char *media_type,
                       const void *bytes, size_t length)
{
    Portero__SourcesEvent__Source source = source_of(attempt, name);

    source.media_type = (char *)media_type;
    source.content = (ProtobufCBinaryData){length, (uint8_t *)bytes};
    /* Once the run is marked, rows and output may hold private data. A page that was only fetched
     * does not. */
    source.is_private =
        self.run->state->private_read && !(attempt && attempt->request.id == TOOL_WEB_GET);
    if (length && can_give())
        give(EVENT(source, &source), -1);
}

void sources_add_input(const Portero__Input *input)
{
    Portero__SourcesEvent__Source source = source_of(NULL, "stdin");

    source.content = input->bytes;
    source.time_ns = input->time_ns;
    source.is_private = self.run->state->private_read; /* it may answer what the agent printed */
    if (can_give())
        give(EVENT(input, &source), -1);
}

void sources_add_part(const Portero__NewPart *part)
{
    if (can_give())
        give(EVENT(part, (Portero__NewPart *)part), -1);
}

static void give_attempt(const struct attempt *attempt, bool is_question, bool is_repeat)
{
    const struct request *request = &attempt->request;
    Portero__SourcesEvent__Attempt said = PORTERO__SOURCES_EVENT__ATTEMPT__INIT;
    AUTO_FREE char *arg = xstrndup(request->arg ? request->arg : "", MAX_FIELD),
                   *target = xstrndup(request->target ? request->target : "", MAX_FIELD),
                   *tool = xstrndup(request->tool, MAX_FIELD);

    said.number = attempt->number;
    said.seq = is_question ? 0 : attempt_seq(attempt);
    said.time_ns = attempt->time_ns;
    said.tool = tool;
    said.arg = arg;
    said.target = target;
    said.outcome = attempt->decision->outcome;
    said.is_witnessed = attempt->via == PORTERO__RECORD__VIA__WITNESS;
    said.is_repeat = is_repeat;
    self.to_sync = self.given + 1;
    give(is_question ? EVENT(question, &said) : EVENT(recorded, &said), -1);
}

/* An answer's record stands for the same attempt, and a request to a model has no cause here. */
void sources_note_attempt(const struct attempt *attempt, bool is_repeat)
{
    notes_allow_ref(attempt_seq(attempt));
    self.epoch += attempt->is_turn;
    if ((self.channel || attempt->is_turn) && can_give() && !attempt->is_turn && !attempt->probe &&
        attempt_first_seq(attempt) == attempt_seq(attempt))
        give_attempt(attempt, false, is_repeat);
}

uint64_t sources_epoch(void)
{
    return self.epoch;
}

void sources_attribute(const struct attempt *attempt, triggers_found *found, void *context)
{
    if (!self.channel || self.given_up || !can_give()) {
        found(context, NULL, 0, NULL);
        return;
    }
    struct waiter *waiter = xcalloc(1, sizeof(*waiter));

    *waiter = (struct waiter){.found = found, .context = context};
    if (STAILQ_EMPTY(&self.waiters))
        run_set_timer(self.overdue, ANSWER_MS);
    STAILQ_INSERT_TAIL(&self.waiters, waiter, link);
    give_attempt(attempt, true, false);
    event_active(self.due, EV_TIMEOUT, 0);
}

static int start(const struct run *run, struct fault *fault UNUSED)
{
    self.run = run;
    self.started_ns = clock_wall_ns();
    self.due = run_watch(-1, 0, on_due, NULL, 0);
    self.overdue = run_watch(-1, 0, on_overdue, NULL, 0);
    self.file_backlog = (size_t)MIN(sysconf(_SC_OPEN_MAX) / 4, 4096) * CHANNEL_FD_WEIGHT;
    STAILQ_INIT(&self.waiters);
    crypto_shorthash_keygen(self.ticket_key);
    return 0;
}

static bool finish(void)
{
    if (self.channel && self.finishing < self.given) {
        on_due(-1, 0, NULL);
        give(EVENT(finish, true), -1);
        self.finishing = self.given;
        send_batch();
    }
    return self.finished < self.given;
}

/* No note may follow the run's last record. */
static void report(Portero__Ended *ended UNUSED)
{
    if (self.finished < self.given)
        run_notice("portero-sources did not finish, so some attempts lack their hash or trigger");
    channel_free(take_pointer(&self.channel));
    self.failures = MAX_FAILURES;
}

const struct part sources_part = {.start = start, .finish = finish, .report = report};
