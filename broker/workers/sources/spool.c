#include "broker/workers/sources/spool.h"

#include <sys/mman.h>
#include <sys/param.h>

struct lane {
    int fd;
    uint64_t position;
    size_t first, count;
    struct snapshot *snapshots; /* a ring */
};

static struct lane lanes[LANE_COUNT];
static void (*on_eviction)(const struct snapshot *snapshot);
static uint64_t last_id;
static int64_t latest_ns;

void spool_start(void (*evicted)(const struct snapshot *snapshot))
{
    on_eviction = evicted;
    for (size_t i = 0; i < LANE_COUNT; i++)
        lanes[i] = (struct lane){
            .fd = -1,
            .snapshots = xcalloc(SPOOL_LANE_SNAPSHOTS, sizeof(struct snapshot)),
        };
}

static struct snapshot *lane_at(struct lane *lane, size_t index)
{
    return &lane->snapshots[(lane->first + index) % SPOOL_LANE_SNAPSHOTS];
}

static void evict_oldest(struct lane *lane)
{
    struct snapshot *oldest = lane_at(lane, 0);

    on_eviction(oldest);
    free(oldest->name);
    free(oldest->media_type);
    free(oldest->path);
    free(oldest->tool_call);
    lane->first = (lane->first + 1) % SPOOL_LANE_SNAPSHOTS;
    lane->count--;
}

/* Returns the position of `size` bytes that do not wrap around the end of the file. */
static uint64_t make_room(struct lane *lane, size_t size)
{
    size_t left = SPOOL_LANE_BYTES - lane->position % SPOOL_LANE_BYTES;
    uint64_t position = lane->position + (size > left ? left : 0);

    while (lane->count == SPOOL_LANE_SNAPSHOTS ||
           (lane->count && position + size - lane_at(lane, 0)->position > SPOOL_LANE_BYTES))
        evict_oldest(lane);
    lane->position = position + size;
    return position;
}

static char *copy_of(const char *text)
{
    return text && *text ? xstrdup(text) : NULL;
}

struct snapshot *spool_add(enum spool_lane which, const struct snapshot *what, const void *bytes,
                           size_t length)
{
    struct lane *lane = &lanes[which];

    if (length > SPOOL_LANE_BYTES ||
        (lane->fd < 0 && (lane->fd = memfd_create("portero-sources", MFD_CLOEXEC)) < 0))
        return NULL;
    uint64_t position = make_room(lane, length);
    if (pwrite(lane->fd, bytes, length, (off_t)(position % SPOOL_LANE_BYTES)) != (ssize_t)length)
        return NULL;

    struct snapshot *snapshot = lane_at(lane, lane->count++);
    *snapshot = *what;
    snapshot->name = xstrdup(what->name);
    snapshot->media_type = copy_of(what->media_type);
    snapshot->path = copy_of(what->path);
    snapshot->tool_call = copy_of(what->tool_call);
    snapshot->lane = (uint8_t)which;
    snapshot->length = (uint32_t)length;
    snapshot->id = ++last_id;
    latest_ns = MAX(latest_ns, what->time_ns);
    snapshot->position = position;
    return snapshot;
}

struct snapshot *spool_before(enum spool_lane which, uint64_t id)
{
    struct lane *lane = &lanes[which];
    size_t low = 0, high = lane->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (lane_at(lane, middle)->id >= id)
            high = middle;
        else
            low = middle + 1;
    }
    return low ? lane_at(lane, low - 1) : NULL;
}

struct snapshot *spool_find(uint64_t id)
{
    for (enum spool_lane lane = 0; id && lane < LANE_COUNT; lane++) {
        struct snapshot *snapshot = spool_before(lane, id + 1);
        if (snapshot && snapshot->id == id)
            return snapshot;
    }
    return NULL;
}

uint64_t spool_last_id(void)
{
    return last_id;
}

int64_t spool_latest_ns(void)
{
    return latest_ns;
}

bool spool_read(const struct snapshot *snapshot, struct buf *out)
{
    const struct lane *lane = &lanes[snapshot->lane];
    uint8_t *room = buf_reserve(out, snapshot->length);

    if (!room || pread(lane->fd, room, snapshot->length,
                       (off_t)(snapshot->position % SPOOL_LANE_BYTES)) != (ssize_t)snapshot->length)
        return false;
    buf_commit(out, snapshot->length);
    return true;
}
