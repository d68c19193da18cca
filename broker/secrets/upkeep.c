#include "broker/secrets/upkeep.h"

#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/secrets/ledger_file.h"
#include "broker/shared/money.h"
#include "proto/io.h"
#include "proto/places.h"

#define MAX_LEDGER (1024 * MIB) /* ten million requests in a month */

/* Takes the reservations whose entries are locked, between two offsets, off `unsettled`. The kernel
 * reports any one lock of a range, so both sides of it are searched. */
static int subtract_in_flight(int fd, off_t from, off_t to, uint64_t *unsettled)
{
    while (from < to) {
        struct flock lock = {.l_type = F_WRLCK, .l_start = from, .l_len = to - from};
        struct ledger_entry entry;

        if (fcntl(fd, F_OFD_GETLK, &lock) < 0)
            return -1;
        if (lock.l_type == F_UNLCK)
            return 0;
        errno = EBUSY; /* the lock is some other program's */
        if (lock.l_len != 1 || pread(fd, &entry, sizeof(entry), lock.l_start) != sizeof(entry) ||
            entry.day < 1 || entry.day > LAST_DAY ||
            subtract_in_flight(fd, lock.l_start + 1, to, unsettled) < 0)
            return -1;
        unsettled[entry.day] = money_less(unsettled[entry.day], le64toh(entry.reserved));
        to = lock.l_start;
    }
    return 0;
}

/* A copy of the ledger whose `reserved` leaves out what is in flight. */
static int without_in_flight(const struct ledger *ledger, struct ledger *copy, struct fault *fault)
{
    uint64_t unsettled[LAST_DAY + 1];
    uint64_t *month = &copy->read.totals[WHOLE_MONTH].reserved;

    *copy = *ledger;
    for (size_t day = 1; day <= LAST_DAY; day++)
        unsettled[day] = ledger->read.totals[day].reserved;
    if (subtract_in_flight(ledger->fd, 0, (off_t)ledger->read.length, unsettled) < 0)
        return fail_errno(fault, "cannot tell which requests of %s are in flight", ledger->file);
    *month = 0;
    for (size_t day = 1; day <= LAST_DAY; day++) {
        copy->read.totals[day].reserved = unsettled[day];
        *month = money_add(*month, unsettled[day]);
    }
    return 0;
}

int ledger_unsettled(const struct ledger *ledger, Period period, int64_t time_ns, uint64_t *amount,
                     struct fault *fault)
{
    struct ledger idle;

    if (without_in_flight(ledger, &idle, fault) < 0)
        return -1;
    *amount = ledger_totals(&idle, period, time_ns).reserved;
    return 0;
}

int ledger_release_unsettled(struct ledger *ledger, uint64_t *amount, struct fault *fault)
{
    struct ledger idle;

    if (without_in_flight(ledger, &idle, fault) < 0)
        return -1;
    for (int day = 1; day <= LAST_DAY; day++) {
        struct reservation all = {ledger, idle.read.totals[day].reserved, .day = (uint8_t)day};
        if (all.amount && ledger_settle(&all, &(struct settlement){0}, fault) < 0)
            return -1;
    }
    *amount = idle.read.totals[WHOLE_MONTH].reserved;
    return 0;
}

static bool replay_all(struct ledger *ledger, const struct buf *file)
{
    ledger->read = (struct ledger_summary){0};
    while (ledger->read.length + sizeof(struct ledger_entry) <= file->length)
        if (!ledger_replay(ledger, file->data + ledger->read.length))
            return false;
    return true;
}

static void add_entry(struct buf *file, struct ledger_entry entry)
{
    entry = ledger_seal(entry);
    buf_add(file, &entry, sizeof(entry));
}

/* Entries that add up to a day's totals. */
static void add_day(struct buf *file, uint8_t day, const struct totals *totals)
{
    if (totals->spent || totals->input || totals->output)
        add_entry(file, (struct ledger_entry){.kind = KIND_SETTLE,
                                              .day = day,
                                              .cost = money_less(totals->spent, totals->reserved),
                                              .input = totals->input,
                                              .output = totals->output});
    for (uint64_t i = 0; i < totals->requests && !file->failed; i++)
        add_entry(file, (struct ledger_entry){.kind = KIND_RESERVE,
                                              .day = day,
                                              .reserved = i == 0 ? totals->reserved : 0});
}

static int set_aside(int state, const char *path, struct fault *fault)
{
    AUTO_FREE char *aside = xformat("%s.damaged", path);

    if (renameat(state, path, state, aside) < 0 && errno != ENOENT)
        return fail_errno(fault, "cannot rename %s in the state folder to %s", path, aside);
    return 0;
}

static int set_aside_unless(mode_t type, int state, const char *path, struct fault *fault)
{
    struct stat status;

    if (fstatat(state, path, &status, AT_SYMLINK_NOFOLLOW) < 0 || (status.st_mode & S_IFMT) == type)
        return 0;
    return set_aside(state, path, fault);
}

/* A file is replaced in one step, since a missing ledger without a summary counts as a new one. */
static int replace_ledger(struct ledger *ledger, const struct buf *old, const struct buf *file,
                          struct fault *fault)
{
    AUTO_CLOSE int folder = place_open_folder(ledger->state, LEDGER_FOLDER, fault);
    const char *name = strchr(ledger->file, '/') + 1;
    AUTO_FREE char *aside = xformat("%s.damaged", name);

    if (folder < 0)
        return -1;
    errno = EFBIG;
    if (file->failed ||
        (old->length && replace_file(folder, aside, old->data, old->length, 0600) < 0) ||
        replace_file(folder, name, file->data, file->length, 0600) < 0)
        return fail_errno(fault, "cannot write %s in the state folder", ledger->file);
    replay_all(ledger, file);
    return ledger_store_summary(ledger, fault);
}

static enum ledger_repair rebuild(struct ledger *ledger, struct fault *fault)
{
    AUTO_BUF struct buf old = BUF(MAX_LEDGER);
    AUTO_BUF struct buf file = BUF(MAX_LEDGER);

    if (set_aside_unless(S_IFREG, ledger->state, ledger->file, fault) < 0 ||
        ledger_load_summary(ledger, fault) < 0)
        return REPAIR_FAILED;
    if (read_file(ledger->state, ledger->file, &old) < 0 && errno != ENOENT)
        return fail_errno(fault, "cannot read %s in the state folder; make it readable",
                          ledger->file);
    if (!replay_all(ledger, &old))
        return fail(fault, "%s in the state folder was written by a newer Portero", ledger->file);

    bool has_summary = ledger->expected.format != 0;
    const struct totals *totals = (has_summary ? &ledger->expected : &ledger->read)->totals;
    /* A ledger that has a summary is never empty. */
    add_entry(&file, (struct ledger_entry){.kind = KIND_SETTLE, .day = 1});
    for (int day = 1; day <= LAST_DAY; day++)
        add_day(&file, (uint8_t)day, &totals[day]);
    if (replace_ledger(ledger, &old, &file, fault) < 0)
        return REPAIR_FAILED;
    return has_summary ? REPAIR_FROM_SUMMARY : REPAIR_FROM_REMAINS;
}

enum ledger_repair ledger_repair(int state, const char *name, int64_t time_ns, struct fault *fault)
{
    struct ledger *ledger = ledger_new(state, name, time_ns);
    enum ledger_repair result = REPAIR_FAILED;

    if (set_aside_unless(S_IFDIR, state, LEDGER_FOLDER, fault) == 0 &&
        set_aside_unless(S_IFDIR, state, SUMMARY_FOLDER, fault) == 0 &&
        set_aside_unless(S_IFREG, state, ledger->summary_file, fault) == 0) {
        struct ledger *sound = ledger_open(state, name, time_ns, false, fault);
        result = sound ? REPAIR_NEEDLESS : rebuild(ledger, fault);
        ledger_close(sound);
    }
    ledger_close(ledger);
    return result;
}

char *ledger_path(const char *name, int64_t time_ns)
{
    struct ledger *ledger = ledger_new(-1, name, time_ns);
    char *path = take_pointer(&ledger->file);

    ledger_close(ledger);
    return path;
}

/* The two began as one file, or else share nothing. The present entries stay first, so that their
 * summary still fits; if some were lost it does not, and a repair takes the totals from it. */
int ledger_merge(int state, int copy, const char *file, struct fault *fault)
{
    const size_t entry = sizeof(struct ledger_entry);
    AUTO_BUF struct buf present = BUF(MAX_LEDGER), other = BUF(MAX_LEDGER);
    AUTO_FREE char *path = xformat(LEDGER_FOLDER "/%s", file);
    AUTO_CLOSE int folder = place_open_folder(state, LEDGER_FOLDER, fault);
    size_t shared = 0;

    if (folder < 0)
        return -1;
    if (read_file(copy, path, &other) < 0 ||
        (read_file(folder, file, &present) < 0 && errno != ENOENT))
        return fail_errno(fault, "cannot read the ledger %s", path);
    while (shared + entry <= present.length && shared + entry <= other.length &&
           memcmp(present.data + shared, other.data + shared, entry) == 0)
        shared += entry;
    const char *rest = buf_text(&other) + shared;
    size_t length = other.length - shared;
    if (memmem(buf_text(&present) + shared, present.length - shared, rest, length))
        return 0; /* there are none, or an earlier merge added them */
    errno = EFBIG;
    if (!buf_add(&present, rest, length) ||
        replace_file(folder, file, present.data, present.length, 0600) < 0)
        return fail_errno(fault, "cannot write %s in the state folder", path);
    return 1;
}
