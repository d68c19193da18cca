#include "broker/secrets/ledger.h"

#include <endian.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <time.h>

#include "broker/shared/money.h"
#include "proto/places.h"

#define FOLDER "spend"
#define SECOND INT64_C(1000000000)

enum {
    LEDGER_FORMAT = 1,
    MAGIC = 0xa5,
    WHOLE_MONTH = 0, /* among the totals, whose other indices are days */
};

enum kind {
    KIND_RESERVE = 1,
    KIND_SETTLE = 2,
    KIND_RELEASE = 3,
};

/* As stored, with numbers little-endian. Bytes that fail the checksum are a torn write, which no
 * request was made on, and are skipped. */
struct entry {
    uint8_t magic, version, kind;
    uint8_t day;                           /* of the reservation, also when it is settled later */
    uint8_t budget_period, request_period; /* 0 without such a cap */
    uint8_t unused[2];
    uint64_t reserved;
    union {
        struct {
            uint64_t budget, request_cap;
        };
        struct {
            uint64_t cost, input, output;
        };
    };
    uint8_t checksum[crypto_shorthash_BYTES];
};
_Static_assert(sizeof(struct entry) == 48, "the stored format");

struct ledger {
    char *file;
    int fd;
    off_t read_to;
    enum ledger_verdict last; /* on the entry that ends at `read_to` */
    struct totals totals[32];
};

/* gmtime() would read the time zone's file, which a confined process may not be able to. */
static struct tm date_of(int64_t time_ns)
{
    int64_t days = time_ns / SECOND / 86400;
    struct tm date = {.tm_year = 70};

    for (;;) {
        int year = date.tm_year + 1900;
        bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        int length = (int[]){31, 28 + leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}[date.tm_mon];
        if (days < length) {
            date.tm_mday = (int)days + 1;
            return date;
        }
        days -= length;
        date.tm_mon = (date.tm_mon + 1) % 12;
        date.tm_year += date.tm_mon == 0;
    }
}

const char *period_name(Period period)
{
    return period == PERIOD_DAY ? "day" : "month";
}

int64_t period_end_ns(Period period, int64_t time_ns)
{
    const int64_t day = 86400 * SECOND;
    int64_t end = (time_ns / day + 1) * day;

    while (period != PERIOD_DAY && date_of(end).tm_mday != 1)
        end += day;
    return end;
}

static char *file_name(const char *name, int64_t time_ns)
{
    struct tm date = date_of(time_ns);
    return xformat(FOLDER "/%s.%04d-%02d", name, date.tm_year + 1900, date.tm_mon + 1);
}

static void checksum(const struct entry *entry, uint8_t *sum)
{
    static const uint8_t key[crypto_shorthash_KEYBYTES];
    crypto_shorthash(sum, (const uint8_t *)entry, offsetof(struct entry, checksum), key);
}

/* The conversion is its own inverse. */
static void swap_numbers(struct entry *entry)
{
    entry->reserved = htole64(entry->reserved);
    entry->cost = htole64(entry->cost);
    entry->input = htole64(entry->input);
    entry->output = htole64(entry->output);
}

static enum ledger_verdict judge(const struct ledger *ledger, const struct entry *entry)
{
    const struct totals *day = &ledger->totals[entry->day], *month = &ledger->totals[WHOLE_MONTH];
    uint64_t spent = (entry->budget_period == PERIOD_DAY ? day : month)->spent;
    uint64_t requests = (entry->request_period == PERIOD_DAY ? day : month)->requests;

    if (entry->request_period && requests >= entry->request_cap)
        return LEDGER_OVER_REQUESTS;
    if (entry->budget_period && entry->reserved &&
        money_add(spent, entry->reserved) > entry->budget)
        return LEDGER_OVER_BUDGET;
    return LEDGER_RESERVED;
}

static uint64_t less(uint64_t total, uint64_t part)
{
    return total > part ? total - part : 0;
}

static void count(struct totals *totals, const struct entry *entry)
{
    if (entry->kind == KIND_RESERVE) {
        totals->spent = money_add(totals->spent, entry->reserved);
        totals->reserved = money_add(totals->reserved, entry->reserved);
        totals->requests++;
        return;
    }
    totals->spent = money_add(less(totals->spent, entry->reserved), entry->cost);
    totals->reserved = less(totals->reserved, entry->reserved);
    totals->requests = less(totals->requests, entry->kind == KIND_RELEASE);
    totals->input = money_add(totals->input, entry->input);
    totals->output = money_add(totals->output, entry->output);
}

/* Returns how many bytes it dealt with, or 0 for an entry of a later format. */
static size_t replay(struct ledger *ledger, const uint8_t *bytes)
{
    struct entry entry;
    uint8_t sum[sizeof(entry.checksum)];

    memcpy(&entry, bytes, sizeof(entry));
    ledger->last = LEDGER_FAULT;
    if (entry.magic != MAGIC)
        return 1;
    checksum(&entry, sum);
    if (memcmp(sum, entry.checksum, sizeof(sum)) != 0)
        return 1;
    if (entry.version != LEDGER_FORMAT || entry.day < 1 || entry.day > 31)
        return 0;

    swap_numbers(&entry);
    ledger->last = entry.kind == KIND_RESERVE ? judge(ledger, &entry) : LEDGER_RESERVED;
    if (ledger->last == LEDGER_RESERVED) {
        count(&ledger->totals[entry.day], &entry);
        count(&ledger->totals[WHOLE_MONTH], &entry);
    }
    return sizeof(entry);
}

static int read_up_to(struct ledger *ledger, off_t end, struct fault *fault)
{
    uint8_t chunk[512 * sizeof(struct entry)];

    if (end < 0)
        return fail_errno(fault, "cannot read %s in the state folder", ledger->file);
    if (end < ledger->read_to)
        return fail(fault, "%s in the state folder was cut short; start a new run", ledger->file);
    while (end - ledger->read_to >= (off_t)sizeof(struct entry)) {
        size_t wanted = (size_t)(end - ledger->read_to), at = 0;
        ssize_t got = pread(ledger->fd, chunk, wanted < sizeof(chunk) ? wanted : sizeof(chunk),
                            ledger->read_to);
        if (got < (ssize_t)sizeof(struct entry))
            return fail_errno(fault, "cannot read %s in the state folder", ledger->file);
        while (at + sizeof(struct entry) <= (size_t)got) {
            size_t used = replay(ledger, chunk + at);
            if (!used)
                return fail(fault, "%s in the state folder was written by a newer Portero",
                            ledger->file);
            at += used;
            ledger->read_to += (off_t)used;
        }
    }
    return 0;
}

static int catch_up(struct ledger *ledger, struct fault *fault)
{
    return ledger->fd < 0 ? 0 : read_up_to(ledger, lseek(ledger->fd, 0, SEEK_END), fault);
}

static int open_file(struct ledger *ledger, int state, bool writable, struct fault *fault)
{
    AUTO_CLOSE int folder = writable ? place_open_folder(state, FOLDER, fault) : -1;
    int flags = writable ? O_RDWR | O_CREAT | O_APPEND : O_RDONLY;

    if (writable && folder < 0)
        return -1;
    ledger->fd = openat(state, ledger->file, flags | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (ledger->fd < 0 && errno == ENOENT && !writable)
        return 0;
    if (ledger->fd < 0 || (writable && (fsync(folder) < 0 || fsync(state) < 0)))
        return fail_errno(fault, "cannot open %s in the state folder", ledger->file);
    return 0;
}

struct ledger *ledger_open(int state, const char *name, int64_t time_ns, bool writable,
                           struct fault *fault)
{
    struct ledger *ledger = xcalloc(1, sizeof(*ledger));

    *ledger = (struct ledger){.file = file_name(name, time_ns), .fd = -1};
    if (open_file(ledger, state, writable, fault) == 0 && catch_up(ledger, fault) == 0)
        return ledger;
    ledger_close(ledger);
    return NULL;
}

void ledger_close(struct ledger *ledger)
{
    if (!ledger)
        return;
    close_fd(&ledger->fd);
    free(ledger->file);
    free(ledger);
}

bool ledger_serves(const struct ledger *ledger, const char *name, int64_t time_ns)
{
    AUTO_FREE char *file = file_name(name, time_ns);
    return equal(file, ledger->file);
}

struct totals ledger_totals(const struct ledger *ledger, Period period, int64_t time_ns)
{
    return ledger->totals[period == PERIOD_DAY ? date_of(time_ns).tm_mday : WHOLE_MONTH];
}

/* One write, which the kernel keeps apart from those of other brokers. */
static bool append(const struct ledger *ledger, struct entry entry)
{
    entry.magic = MAGIC;
    entry.version = LEDGER_FORMAT;
    swap_numbers(&entry);
    checksum(&entry, entry.checksum);
    errno = ENOSPC; /* what a short write means */
    return write(ledger->fd, &entry, sizeof(entry)) == sizeof(entry);
}

enum ledger_verdict ledger_reserve(struct ledger *ledger, const Portero__Secret *settings,
                                   uint64_t amount, int64_t time_ns,
                                   struct reservation *reservation, struct fault *fault)
{
    const Portero__Secret__Cap *budget = settings->budget, *requests = settings->requests;
    struct entry entry = {
        .kind = KIND_RESERVE,
        .day = (uint8_t)date_of(time_ns).tm_mday,
        .budget_period = budget ? (uint8_t)budget->period : 0,
        .request_period = requests ? (uint8_t)requests->period : 0,
        .reserved = amount,
        .budget = budget ? budget->most : 0,
        .request_cap = requests ? requests->most : 0,
    };

    if (catch_up(ledger, fault) < 0)
        return LEDGER_FAULT;
    /* A caller that loops on refusals must not make the file grow. */
    enum ledger_verdict early = judge(ledger, &entry);
    if (early != LEDGER_RESERVED)
        return early;

    if (!append(ledger, entry))
        return fail_errno(fault, "cannot write %s in the state folder", ledger->file);
    off_t end = lseek(ledger->fd, 0, SEEK_CUR);
    if (read_up_to(ledger, end, fault) < 0)
        return LEDGER_FAULT;
    if (ledger->read_to != end || ledger->last == LEDGER_FAULT)
        return fail(fault, "%s in the state folder does not hold what was written", ledger->file);
    if (ledger->last != LEDGER_RESERVED)
        return ledger->last;
    if ((budget || requests) && fdatasync(ledger->fd) < 0)
        return fail_errno(fault, "cannot sync %s in the state folder", ledger->file);
    *reservation = (struct reservation){ledger, amount, entry.day};
    return LEDGER_RESERVED;
}

void ledger_settle(const struct reservation *reservation, uint64_t cost, uint64_t input,
                   uint64_t output)
{
    append(reservation->ledger, (struct entry){.kind = KIND_SETTLE,
                                               .day = reservation->day,
                                               .reserved = reservation->amount,
                                               .cost = cost,
                                               .input = input,
                                               .output = output});
}

void ledger_release(const struct reservation *reservation)
{
    append(reservation->ledger, (struct entry){.kind = KIND_RELEASE,
                                               .day = reservation->day,
                                               .reserved = reservation->amount});
}
