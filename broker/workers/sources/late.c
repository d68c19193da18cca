/* The reads of a flood. A program that searches a tree keeps every processor busy, so its files are
 * only noted here. The broker is asked to open them in a lull, or once an attempt needs them. */
#include <sys/param.h>
#include <sys/queue.h>

#include "broker/shared/file_version.h"
#include "broker/workers/sources/sources.h"
#include "proto/outcome.h"

enum {
    MAX_BYTES = 64 * 1024 * 1024, /* of what is noted */
    MAX_DELAY_MS = 10000,
    MOST_ASKED = 128, /* each comes back as a descriptor */
    /* At the run's end: the time for those that an attempt needs, and the last of the others. */
    NEEDED_MS = 5000,
    LAST_READS = 512,
    LAST_BYTES = 32 * 1024 * 1024,
};

struct late {
    TAILQ_ENTRY(late) link;
    uint64_t number, ticket, seq;
    uint64_t event; /* that told of its record; or 0 */
    int64_t time_ns, came_ms;
    struct file_version version;
    bool is_repeat;
    char name[];
};

TAILQ_HEAD(lates, late);

static struct {
    struct lates reads;    /* in the order of their numbers */
    struct lates opened;   /* before they were on record */
    struct late *unasked;  /* the first that the broker was not asked for */
    struct late *recorded; /* the latest to get its record, which is near the next */
    size_t bytes, asked;
    uint64_t needed; /* those before this number wait for no lull */
    uint64_t unhashed;
    int64_t lull_ms, ends_ms;
} self = {.reads = TAILQ_HEAD_INITIALIZER(self.reads),
          .opened = TAILQ_HEAD_INITIALIZER(self.opened),
          .ends_ms = INT64_MAX};

static size_t size_of(const char *name)
{
    return sizeof(struct late) + strlen(name) + 1;
}

static void add(const struct late_read *read, const char *name)
{
    size_t size = size_of(name);

    if (self.bytes + size > MAX_BYTES) {
        self.unhashed++;
        return;
    }
    struct late *late = xreallocarray(NULL, size, 1);
    *late = (struct late){.number = read->number,
                          .ticket = read->ticket,
                          .time_ns = read->time_ns,
                          .came_ms = clock_steady_ms(),
                          .version = read->version};
    stpcpy(late->name, name);
    TAILQ_INSERT_TAIL(&self.reads, late, link);
    self.unasked = self.unasked ? self.unasked : late;
    self.bytes += size;
    self.lull_ms = late->came_ms + LULL_MS;
}

static void unlist(struct late *late)
{
    if (self.unasked == late)
        self.unasked = TAILQ_NEXT(late, link);
    if (self.recorded == late)
        self.recorded = NULL;
    TAILQ_REMOVE(&self.reads, late, link);
    self.bytes -= size_of(late->name);
}

/* Records come in order, and so do repeats, but a repeat overtakes the records of one commit. */
static struct late *find(uint64_t number)
{
    struct late *late = self.recorded ? self.recorded : TAILQ_FIRST(&self.reads);

    while (late && late->number > number)
        late = TAILQ_PREV(late, lates, link);
    while (late && late->number < number)
        late = TAILQ_NEXT(late, link);
    return late && late->number == number ? late : NULL;
}

/* Takes one that is both opened and on record. */
static void pass_on(struct late *late)
{
    Attempt read = PORTERO__SOURCES_EVENT__ATTEMPT__INIT;

    read.number = late->number;
    read.seq = late->seq;
    read.time_ns = late->time_ns;
    read.tool = "fs.read";
    read.arg = read.target = late->name;
    read.outcome = OUTCOME_ALLOWED;
    read.is_witnessed = true;
    read.is_repeat = late->is_repeat;
    causes_add_recorded(wire_copy(&read.base), late->event);
    free(late);
}

static void take_recorded(const struct late_read *read, uint64_t event)
{
    struct late *unopened = find(read->number), *late = unopened;

    if (!late)
        TAILQ_FOREACH (late, &self.opened, link)
            if (late->number == read->number)
                break;
    if (!late)
        return;
    late->event = event;
    late->is_repeat = read->is_repeat;
    late->seq = read->seq;
    if (unopened) {
        self.recorded = late;
    } else {
        TAILQ_REMOVE(&self.opened, late, link);
        pass_on(late);
    }
}

void late_take(ProtobufCBinaryData reads, uint64_t event)
{
    struct late_read read;

    for (size_t at = 0; at < reads.len; at += sizeof(read) + read.path_size) {
        if (reads.len - at < sizeof(read))
            die("the broker sent a read that is cut short");
        memcpy(&read, reads.data + at, sizeof(read));
        const char *name = (const char *)reads.data + at + sizeof(read);
        if (!read.path_size)
            take_recorded(&read, event);
        else if (read.path_size > reads.len - at - sizeof(read) || name[read.path_size - 1])
            die("the broker sent a path that is cut short");
        else
            add(&read, name);
    }
}

void late_need(uint64_t number)
{
    self.needed = MAX(self.needed, number);
}

bool late_precedes(uint64_t number)
{
    return !TAILQ_EMPTY(&self.reads) && TAILQ_FIRST(&self.reads)->number < number;
}

static bool is_needed(const struct late *late)
{
    return late->number < self.needed || setup->keep_sources;
}

static void give_up(struct late *late)
{
    self.unhashed += !late->is_repeat;
    unlist(late);
    free(late);
}

void late_end(void)
{
    struct late *late = self.unasked ? TAILQ_LAST(&self.reads, lates) : NULL, *earlier;
    uint64_t first = self.unasked ? self.unasked->number : 0;
    int64_t count = 0, bytes = 0;

    self.ends_ms = MIN(self.ends_ms, clock_steady_ms() + NEEDED_MS);
    for (; late && late->number >= first && !is_needed(late); late = earlier) {
        earlier = TAILQ_PREV(late, lates, link);
        bytes += MIN(late->version.size, LAST_BYTES + 1);
        if (++count > LAST_READS || bytes > LAST_BYTES)
            give_up(late);
    }
}

int late_ask(void)
{
    int64_t now = clock_steady_ms();

    while (self.unasked && now > self.ends_ms)
        give_up(self.unasked);
    if (self.asked > MOST_ASKED / 2)
        return -1;
    for (struct late *late; (late = self.unasked) && self.asked < MOST_ASKED; self.asked++) {
        if (now < MIN(self.lull_ms, late->came_ms + MAX_DELAY_MS) && !is_needed(late) &&
            self.ends_ms == INT64_MAX)
            return (int)(self.lull_ms - now);
        link_want(late->name, late->ticket);
        self.unasked = TAILQ_NEXT(late, link);
    }
    return -1;
}

static bool is_as_read(const struct late *late, int fd)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return false;
    struct file_version now = file_version_of(&status);
    return memcmp(&now, &late->version, sizeof(now)) == 0;
}

void late_take_opened(Source *source, int *fd)
{
    struct late *late = TAILQ_FIRST(&self.reads);
    struct reading reading = {.unexamined = CHANGED};

    if (!self.asked--)
        die("the broker opened a file that was not asked for");
    source->number = late->number;
    source->time_ns = late->time_ns;
    if (is_as_read(late, *fd))
        intake_source(source, fd, &reading);
    causes_add_reading(source, &reading);
    unlist(late);
    if (late->event)
        pass_on(late);
    else
        TAILQ_INSERT_TAIL(&self.opened, late, link);
}

uint64_t late_take_unhashed(void)
{
    uint64_t count = self.unhashed;

    self.unhashed = 0;
    return count;
}
