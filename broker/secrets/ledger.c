/* Reading and appending to a ledger. It trusts an entry that has its checksum, as only the owner of
 * the state folder can write one. */
#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#include "broker/secrets/ledger_file.h"
#include "broker/secrets/stored.h"
#include "broker/shared/money.h"
#include "proto/io.h"

#define SECOND INT64_C(1000000000)
#define OPEN_FLAGS (O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)

enum {
    LEDGER_FORMAT = 1,
    MAGIC = 0xa5,
    ENTRY_SIZE = sizeof(struct ledger_entry),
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

static char *file_name(const char *folder, const char *name, int64_t time_ns)
{
    struct tm date = date_of(time_ns);
    return xformat("%s/%s.%04d-%02d", folder, name, date.tm_year + 1900, date.tm_mon + 1);
}

/* An entry and a summary each end in the checksum of what comes before. */
static void set_checksum(void *record, size_t size)
{
    static const uint8_t key[crypto_shorthash_KEYBYTES];
    size_t length = size - crypto_shorthash_BYTES;

    crypto_shorthash((uint8_t *)record + length, record, length, key);
}

static bool is_same_entry(const void *a, const void *b)
{
    return memcmp(a, b, ENTRY_SIZE) == 0;
}

/* The conversion is its own inverse. */
static void swap_numbers(struct ledger_entry *entry)
{
    entry->reserved = htole64(entry->reserved);
    entry->cost = htole64(entry->cost);
    entry->input = htole64(entry->input);
    entry->output = htole64(entry->output);
}

struct ledger_entry ledger_seal(struct ledger_entry entry)
{
    entry.magic = MAGIC;
    entry.version = LEDGER_FORMAT;
    swap_numbers(&entry);
    set_checksum(&entry, sizeof(entry));
    return entry;
}

static enum ledger_verdict judge(const struct totals *totals, const struct ledger_entry *entry)
{
    const struct totals *day = &totals[entry->day], *month = &totals[WHOLE_MONTH];
    uint64_t spent = (entry->budget_period == PERIOD_DAY ? day : month)->spent;
    uint64_t requests = (entry->request_period == PERIOD_DAY ? day : month)->requests;

    if (entry->request_period && requests >= entry->request_cap)
        return LEDGER_OVER_REQUESTS;
    if (entry->budget_period && entry->reserved &&
        money_add(spent, entry->reserved) > entry->budget)
        return LEDGER_OVER_BUDGET;
    return LEDGER_RESERVED;
}

static void count(struct totals *totals, const struct ledger_entry *entry)
{
    if (entry->kind == KIND_RESERVE) {
        totals->spent = money_add(totals->spent, entry->reserved);
        totals->reserved = money_add(totals->reserved, entry->reserved);
        totals->requests++;
        return;
    }
    totals->spent = money_add(money_less(totals->spent, entry->reserved), entry->cost);
    totals->reserved = money_less(totals->reserved, entry->reserved);
    totals->requests = money_less(totals->requests, entry->kind == KIND_RELEASE);
    totals->input = money_add(totals->input, entry->input);
    totals->output = money_add(totals->output, entry->output);
}

bool ledger_replay(struct ledger *ledger, const uint8_t *bytes)
{
    struct totals *totals = ledger->read.totals;
    struct ledger_entry entry;
    uint64_t sum;

    memcpy(&entry, bytes, ENTRY_SIZE);
    if (entry.magic == MAGIC)
        set_checksum(&entry, ENTRY_SIZE);
    if (entry.magic != MAGIC || !is_same_entry(&entry, bytes)) {
        ledger->read.length++;
        ledger->skipped++;
        return true;
    }
    if (entry.version != LEDGER_FORMAT || entry.day < 1 || entry.day > LAST_DAY)
        return false;
    memcpy(&sum, entry.checksum, sizeof(sum));
    ledger->read.digest = ledger->read.digest * 31 + sum;
    ledger->read.length += ENTRY_SIZE;
    ledger->skipped = 0;
    ledger->last = entry;

    swap_numbers(&entry);
    /* What the owner has released meanwhile must not be taken off a second time. */
    if (entry.kind != KIND_RESERVE && entry.reserved > totals[entry.day].reserved)
        entry.reserved = totals[entry.day].reserved;
    ledger->verdict = entry.kind == KIND_RESERVE ? judge(totals, &entry) : LEDGER_RESERVED;
    if (ledger->verdict == LEDGER_RESERVED) {
        count(&totals[entry.day], &entry);
        count(&totals[WHOLE_MONTH], &entry);
    }
    return true;
}

static int fail_to_read(const char *file, struct fault *fault)
{
    return fail(fault, "cannot read %s in the state folder: %s; " REPAIR_ADVICE, file,
                strerror(errno));
}

static int fail_damaged(const struct ledger *ledger, struct fault *fault)
{
    return fail(fault,
                "the ledger %s in the state folder is damaged or missing, so no cap can be "
                "kept; " REPAIR_ADVICE,
                ledger->file);
}

int ledger_load_summary(struct ledger *ledger, struct fault *fault)
{
    AUTO_CLOSE int fd =
        secret_files.open(ledger->state, ledger->summary_file, O_RDONLY | OPEN_FLAGS);
    struct ledger_summary stored = {0};

    ledger->expected = stored;
    if (fd < 0 || pread(fd, &stored, sizeof(stored), 0) < 0)
        return errno == ENOENT ? 0 : fail_to_read(ledger->summary_file, fault);
    struct ledger_summary summed = stored;
    set_checksum(&summed, sizeof(summed));
    if (stored.format == LEDGER_FORMAT && memcmp(&stored, &summed, sizeof(stored)) == 0)
        ledger->expected = stored;
    return 1;
}

/* In place and unsynced: a summary that is torn or old only checks less, until the next one. */
int ledger_store_summary(struct ledger *ledger, struct fault *fault)
{
    AUTO_CLOSE int folder = secret_files.open_folder(ledger->state, SUMMARY_FOLDER, fault);

    if (folder < 0)
        return -1;
    AUTO_CLOSE int fd =
        secret_files.open(ledger->state, ledger->summary_file, O_WRONLY | O_CREAT | OPEN_FLAGS);
    ledger->read.format = LEDGER_FORMAT;
    set_checksum(&ledger->read, sizeof(ledger->read));
    if (fd < 0 || write_all(fd, &ledger->read, sizeof(ledger->read)) < 0)
        return fail_errno(fault, "cannot write %s in the state folder", ledger->summary_file);
    return 0;
}

/* The summary comes second, so that a power cut never leaves it ahead of the ledger. */
static int commit(struct ledger *ledger, struct fault *fault)
{
    if (fdatasync(ledger->fd) < 0)
        return fail_errno(fault, "cannot sync %s in the state folder", ledger->file);
    return ledger_store_summary(ledger, fault);
}

static bool is_at_expected(const struct ledger *ledger)
{
    return ledger->read.length == ledger->expected.length &&
           ledger->read.digest == ledger->expected.digest;
}

static int read_up_to(struct ledger *ledger, off_t end, struct fault *fault)
{
    uint8_t chunk[512 * ENTRY_SIZE];

    if (end < 0)
        return fail_to_read(ledger->file, fault);
    while (ledger->read.length + ENTRY_SIZE <= (uint64_t)end) {
        uint64_t start = ledger->read.length, wanted = (uint64_t)end - start;
        ssize_t got =
            pread(ledger->fd, chunk, wanted < sizeof(chunk) ? wanted : sizeof(chunk), (off_t)start);
        if (got < ENTRY_SIZE)
            return got < 0 ? fail_to_read(ledger->file, fault) : fail_damaged(ledger, fault);
        while (ledger->read.length + ENTRY_SIZE <= start + (uint64_t)got) {
            if (!ledger_replay(ledger, chunk + (ledger->read.length - start)))
                return fail(fault, "%s in the state folder was written by a newer Portero",
                            ledger->file);
            if (ledger->skipped >= ENTRY_SIZE)
                return fail_damaged(ledger, fault);
            ledger->has_expected |= is_at_expected(ledger);
        }
    }
    return ledger->skipped || !ledger->has_expected ? fail_damaged(ledger, fault) : 0;
}

static int open_file(struct ledger *ledger, struct fault *fault)
{
    ledger->read = (struct ledger_summary){0};
    ledger->skipped = 0;
    if (!ledger->writable) {
        ledger->fd = secret_files.open(ledger->state, ledger->file, O_RDONLY | OPEN_FLAGS);
        return ledger->fd < 0 && errno != ENOENT ? fail_to_read(ledger->file, fault) : 0;
    }
    AUTO_CLOSE int folder = secret_files.open_folder(ledger->state, LEDGER_FOLDER, fault);
    if (folder < 0)
        return -1;
    ledger->fd =
        secret_files.open(ledger->state, ledger->file, O_RDWR | O_CREAT | O_APPEND | OPEN_FLAGS);
    if (ledger->fd < 0 || fsync(folder) < 0 || fsync(ledger->state) < 0)
        return fail_to_read(ledger->file, fault);
    return 0;
}

/* Whether the open file is still the one of that name, and still holds the entry last read. */
static bool is_current(const struct ledger *ledger)
{
    struct stat held, named;
    struct ledger_entry last;
    off_t length = (off_t)ledger->read.length;

    return fstat(ledger->fd, &held) == 0 && fstatat(ledger->state, ledger->file, &named, 0) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino &&
           (!length || (pread(ledger->fd, &last, ENTRY_SIZE, length - ENTRY_SIZE) == ENTRY_SIZE &&
                        is_same_entry(&last, &ledger->last)));
}

/* A file that has changed is read anew, so a repair reaches a live run too. */
static int catch_up(struct ledger *ledger, struct fault *fault)
{
    int has_summary = ledger_load_summary(ledger, fault);

    if (has_summary < 0)
        return -1;
    if (ledger->fd >= 0 && !is_current(ledger)) {
        /* This process may be the last to know what the file held. */
        if (!ledger->expected.format && ledger->read.length) {
            if (ledger_store_summary(ledger, fault) < 0)
                return -1;
            ledger->expected = ledger->read;
        }
        close_fd(&ledger->fd);
    }
    if (ledger->fd < 0 && open_file(ledger, fault) < 0)
        return -1;

    off_t end = ledger->fd < 0 ? 0 : lseek(ledger->fd, 0, SEEK_END);
    ledger->has_expected = ledger->read.length > ledger->expected.length || is_at_expected(ledger);
    if (read_up_to(ledger, end, fault) < 0) {
        close_fd(&ledger->fd);
        return -1;
    }
    if (!ledger->read.length)
        return has_summary ? fail_damaged(ledger, fault) : 0;
    /* A ledger at its cap gets no further entry, and must not stay without a summary. */
    return ledger->writable && !ledger->expected.format ? commit(ledger, fault) : 0;
}

struct ledger *ledger_new(int state, const char *name, int64_t time_ns)
{
    struct ledger *ledger = xcalloc(1, sizeof(*ledger));

    ledger->state = state;
    ledger->fd = -1;
    ledger->file = file_name(LEDGER_FOLDER, name, time_ns);
    ledger->summary_file = file_name(SUMMARY_FOLDER, name, time_ns);
    return ledger;
}

struct ledger *ledger_open(int state, const char *name, int64_t time_ns, bool writable,
                           struct fault *fault)
{
    struct ledger *ledger = ledger_new(state, name, time_ns);

    ledger->writable = writable;
    if (catch_up(ledger, fault) == 0)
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
    free(ledger->summary_file);
    free(ledger);
}

bool ledger_serves(const struct ledger *ledger, const char *name, int64_t time_ns)
{
    AUTO_FREE char *file = file_name(LEDGER_FOLDER, name, time_ns);
    return equal(file, ledger->file);
}

struct totals ledger_totals(const struct ledger *ledger, Period period, int64_t time_ns)
{
    return ledger->read.totals[period == PERIOD_DAY ? date_of(time_ns).tm_mday : WHOLE_MONTH];
}

/* One write, which the kernel keeps apart from those of other runs. Then it reads up to there,
 * so that `verdict` is this entry's. */
static int append(struct ledger *ledger, struct ledger_entry entry, struct fault *fault)
{
    entry = ledger_seal(entry);
    errno = ENOSPC; /* what a short write means */
    if (write(ledger->fd, &entry, ENTRY_SIZE) != ENTRY_SIZE)
        return fail_errno(fault, "cannot write %s in the state folder", ledger->file);
    if (read_up_to(ledger, lseek(ledger->fd, 0, SEEK_CUR), fault) < 0)
        return -1;
    return is_same_entry(&entry, &ledger->last) ? 0 : fail_damaged(ledger, fault);
}

/* Nobody waits for this lock. It tells `portero spend` that the request is in flight, and the
 * kernel drops it if the keyring dies. */
static int set_lock(const struct reservation *reservation, short type)
{
    struct flock lock = {.l_type = type, .l_start = (off_t)reservation->offset, .l_len = 1};

    return reservation->amount ? fcntl(reservation->ledger->fd, F_OFD_SETLK, &lock) : 0;
}

enum ledger_verdict ledger_reserve(struct ledger *ledger, const Portero__Secret *settings,
                                   uint64_t amount, int64_t time_ns,
                                   struct reservation *reservation, struct fault *fault)
{
    const Portero__Secret__Cap *budget = settings->budget, *requests = settings->requests;
    struct ledger_entry entry = {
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
    enum ledger_verdict early = judge(ledger->read.totals, &entry);
    if (early != LEDGER_RESERVED)
        return early;
    if (append(ledger, entry, fault) < 0)
        return LEDGER_FAULT;
    if (ledger->verdict != LEDGER_RESERVED)
        return ledger->verdict;

    *reservation = (struct reservation){ledger, amount, ledger->read.length - ENTRY_SIZE, entry.day,
                                        .capped = budget || requests};
    if (set_lock(reservation, F_RDLCK) < 0)
        return fail_errno(fault, "cannot lock %s in the state folder", ledger->file);
    return (reservation->capped || amount) && commit(ledger, fault) < 0 ? LEDGER_FAULT
                                                                        : LEDGER_RESERVED;
}

int ledger_settle(const struct reservation *reservation, const struct settlement *settlement,
                  struct fault *fault)
{
    struct ledger *ledger = reservation->ledger;
    struct ledger_entry entry = {
        .kind = KIND_RELEASE, .day = reservation->day, .reserved = reservation->amount};

    if (settlement) {
        entry.kind = KIND_SETTLE;
        entry.cost = settlement->cost;
        entry.input = settlement->input;
        entry.output = settlement->output;
        if (settlement->partial && entry.cost < entry.reserved)
            entry.reserved = entry.cost;
    }
    bool is_news = !settlement || entry.reserved || entry.cost || entry.input || entry.output;
    bool failed = is_news && (catch_up(ledger, fault) < 0 || append(ledger, entry, fault) < 0);
    set_lock(reservation, F_UNLCK); /* at worst it lasts until the run ends */
    if (failed)
        return -1;
    return is_news && (reservation->capped || entry.reserved || entry.cost) ? commit(ledger, fault)
                                                                            : 0;
}
