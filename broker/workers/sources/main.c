/* portero-sources: keeps snapshots of what a run has read, hashes and masks them, and works out
 * what led to each attempt. It copies and compares bytes and parses none of them; the content
 * worker does that. It holds no store and no key, can open no file, and nothing that it says
 * decides anything. */
#include <malloc.h>
#include <poll.h>
#include <sodium.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "broker/shared/leak.h"
#include "broker/shared/worker_limits.h"
#include "broker/workers/sources/sources.h"
#include "proto/lockdown.h"

enum {
    MAX_ORDER = 64 * 1024 * 1024,
    MAX_QUEUED_BYTES = 64 * 1024 * 1024,
    SPARE_FDS = 128,
    EVENTS_PER_POLL = 16,
    REPORT_NOTES = 256,
    START_MS = 5000,
    FLOOD_FDS = 32, /* this many files that wait make a flood */
    MAX_DELAY_MS = 2000,
    TRIM_EVERY = 8192, /* events */
};

struct queued {
    STAILQ_ENTRY(queued) link;
    Portero__SourcesEvent *event;
    uint64_t number;
    int64_t came_ms;
    size_t size;
    int fd;
};

static const int allowed_calls[] = {
    SCMP_SYS(memfd_create), SCMP_SYS(pread64),    SCMP_SYS(pwrite64),
    SCMP_SYS(setsockopt),   SCMP_SYS(newfstatat), /* as older C libraries spell fstat() */
};

const Portero__SourcesEvent__Setup *setup;

static struct {
    STAILQ_HEAD(, queued) queue;
    size_t queued_bytes, queued_fds, most_fds;
    uint64_t received, finishing;
    size_t awaited; /* queued events that somebody waits for */
    struct leak_rules *rules;
    bool rules_are_fresh;
    bool awaits_worker;
    int worker;
    Portero__SourcesReport report;
    size_t report_bytes;
} self = {.report = PORTERO__SOURCES_REPORT__INIT, .worker = -1};

void mask(void *bytes, size_t length, bool formats)
{
    if (!self.rules_are_fresh)
        leak_rules_refresh(self.rules);
    self.rules_are_fresh = true;
    leak_mask(self.rules, bytes, length, formats);
}

static void send_report(void)
{
    if (wire_send(WORKER_SOCKET_FD, &self.report.base, NULL, 0) < 0)
        _exit(0);
    for (size_t i = 0; i < self.report.n_notes; i++)
        wire_free(&self.report.notes[i]);
    free(self.report.notes);
    for (size_t i = 0; i < self.report.n_wanted; i++)
        wire_free(&self.report.wanted[i]);
    free(self.report.wanted);
    portero__sources_report__init(&self.report);
    self.report_bytes = 0;
}

void link_note(const Portero__WorkerNote *note)
{
    *APPEND(self.report.notes, self.report.n_notes) = wire_copy(&note->base);
    for (size_t i = 0; i < note->n_blobs; i++)
        self.report_bytes += note->blobs[i].len;
    if (self.report.n_notes == REPORT_NOTES || self.report_bytes >= MIB)
        send_report();
}

void link_want(const char *name, uint64_t ticket)
{
    Source *wanted = *APPEND(self.report.wanted, self.report.n_wanted) =
        xcalloc(1, sizeof(*wanted));

    portero__sources_event__source__init(wanted);
    wanted->name = xstrdup(name);
    wanted->ticket = ticket;
}

void link_answer(const Portero__WorkerNote *answer, const char *excerpt)
{
    self.report.answer = (Portero__WorkerNote *)answer;
    self.report.excerpt = (char *)excerpt;
    send_report();
}

static bool is_awaited(const Portero__SourcesEvent *event)
{
    return event->question || event->finish || event->opened;
}

/* Descriptors are taken at once, as the broker has less room for them. Their files wait here. */
static void receive(void)
{
    AUTO_FDS struct wire_fds fds = {0};
    AUTO_MESSAGE Portero__SourcesOrder *order =
        wire_receive(WORKER_SOCKET_FD, &portero__sources_order__descriptor, MAX_ORDER, &fds);
    int64_t now = clock_steady_ms();
    size_t next_fd = 0;

    if (!order)
        _exit(0);
    self.rules_are_fresh = false;
    for (size_t i = 0; i < order->n_events; i++) {
        ProtobufCBinaryData packed = order->events[i];
        Portero__SourcesEvent *event =
            portero__sources_event__unpack(NULL, packed.len, packed.data);
        if (!event)
            die("the broker sent an event that cannot be read");
        struct queued *queued = xcalloc(1, sizeof(*queued));
        *queued = (struct queued){.event = event, .number = ++self.received, .size = packed.len};
        queued->came_ms = now;
        self.awaited += is_awaited(event);
        queued->fd = event->has_fd ? wire_fds_take(&fds, next_fd++) : -1;
        if (event->content_worker) {
            close_fd(&self.worker);
            self.worker = take_fd(&queued->fd);
            self.awaits_worker = false;
        }
        self.queued_bytes += queued->size;
        self.queued_fds += queued->fd >= 0;
        STAILQ_INSERT_TAIL(&self.queue, queued, link);
    }
}

static void obey(Portero__SourcesEvent *event, int *fd, uint64_t number)
{
    struct reading reading = {0};

    if (event->setup) {
        setup = take_pointer(&event->setup);
        self.rules = leak_rules_new(take_fd(fd));
        intake_argv();
    } else if (event->source) {
        intake_source(event->source, fd, &reading);
        causes_add_reading(event->source, &reading);
    } else if (event->late.len) {
        late_take(event->late, number);
    } else if (event->opened) {
        late_take_opened(event->opened, fd);
    } else if (event->question) {
        causes_add_question(take_pointer(&event->question), number);
    } else if (event->recorded) {
        causes_add_recorded(take_pointer(&event->recorded), number);
    } else if (event->part) {
        calls_add(event->part);
        intake_part(event->part);
    } else if (event->input) {
        input_add(event->input);
    } else if (event->synced) {
        causes_sync(event->synced);
    } else if (event->finish) {
        self.finishing = number;
        late_end();
    }
}

static void obey_some(void)
{
    struct queued *queued;

    for (int i = 0; i < EVENTS_PER_POLL && (queued = STAILQ_FIRST(&self.queue)); i++) {
        STAILQ_REMOVE_HEAD(&self.queue, link);
        self.queued_bytes -= queued->size;
        self.queued_fds -= queued->fd >= 0;
        self.awaited -= is_awaited(queued->event);
        obey(queued->event, &queued->fd, queued->number);
        close_fd(&queued->fd);
        wire_free(&queued->event);
        free(queued);
    }
}

static bool has_room(void)
{
    return self.queued_bytes < MAX_QUEUED_BYTES && self.queued_fds < self.most_fds;
}

/* A flood that comes as descriptors, from a jail or through the broker's own calls, waits for a
 * lull too, unless somebody waits for them. A low priority would not do: it counts only within a
 * session, and on a busy machine it would starve the search for a trigger. */
static void sit_out_flood(void)
{
    struct pollfd broker = {WORKER_SOCKET_FD, POLLIN, 0};

    while (self.queued_fds >= FLOOD_FDS && !self.awaited && has_room() &&
           clock_steady_ms() - STAILQ_FIRST(&self.queue)->came_ms < MAX_DELAY_MS &&
           poll(&broker, 1, LULL_MS) > 0)
        receive();
}

/* Takes what the broker has sent, and does some of it. Waits only if there is nothing to do.
 * Returns whether `fd`, which may be -1, is readable. */
static bool turn(int fd, int wait_ms)
{
    struct pollfd watched[] = {{WORKER_SOCKET_FD, POLLIN, 0}, {fd, POLLIN, 0}};
    size_t before = self.queued_fds;

    if (wait_ms && STAILQ_EMPTY(&self.queue) && self.report.n_notes)
        send_report();
    while (has_room() &&
           poll(watched, COUNT(watched), STAILQ_EMPTY(&self.queue) ? wait_ms : 0) > 0 &&
           watched[0].revents)
        receive();
    if (fd < 0 && self.queued_fds > before && !self.awaits_worker && !self.finishing &&
        !causes_have_question())
        sit_out_flood();
    obey_some();
    return watched[1].revents;
}

static int time_until(int64_t deadline_ms)
{
    return (int)MAX(deadline_ms - clock_steady_ms(), 0);
}

bool link_wait(int fd, int64_t deadline_ms)
{
    while (!turn(fd, time_until(deadline_ms)))
        if (!time_until(deadline_ms))
            return false;
    return true;
}

int link_start_content_worker(void)
{
    int64_t deadline_ms = clock_steady_ms() + START_MS;

    self.awaits_worker = true;
    self.report.wants_content_worker = true;
    send_report();
    while (self.awaits_worker && time_until(deadline_ms))
        turn(-1, time_until(deadline_ms));
    return take_fd(&self.worker);
}

static void lock_down(void)
{
    struct rlimit files = {0};

    lockdown_memory();
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = MIN(files.rlim_max, 65536);
    if (files.rlim_cur <= SPARE_FDS || setrlimit(RLIMIT_NOFILE, &files) < 0 || sodium_init() < 0)
        die("portero-sources cannot start");
    self.most_fds = files.rlim_cur - SPARE_FDS;
    worker_limit_memory(512 * MIB);
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
}

/* A backlog's memory lies between what stays, so the C library would keep it. */
static void give_memory_back(void)
{
    static uint64_t trimmed_at;

    if (self.received - trimmed_at < TRIM_EVERY || !STAILQ_EMPTY(&self.queue))
        return;
    trimmed_at = self.received;
    malloc_trim(0);
}

int main(void)
{
    lock_down();
    STAILQ_INIT(&self.queue);
    spool_start(content_forget);
    for (int wait_ms = -1;;) {
        if (wait_ms < 0)
            give_memory_back();
        turn(-1, wait_ms);
        wait_ms = late_ask();
        if (self.report.n_wanted)
            send_report();
        for (int i = 0; i < EVENTS_PER_POLL && causes_step(); i++)
            wait_ms = 0;
        if (self.finishing && causes_finish() && STAILQ_EMPTY(&self.queue)) {
            input_end();
            self.report.finished = self.finishing;
            self.finishing = 0;
            send_report();
        }
    }
}
