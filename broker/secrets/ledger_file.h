/* A ledger's stored format and its state in memory, for the files of this folder only. */
#pragma once

#include <sodium.h>

#include "broker/secrets/ledger.h"

#define LEDGER_FOLDER "spend"
#define SUMMARY_FOLDER "totals"

enum {
    WHOLE_MONTH = 0, /* among the totals, whose other indices are days */
    LAST_DAY = 31,
};

enum entry_kind {
    KIND_RESERVE = 1,
    KIND_SETTLE = 2,
    KIND_RELEASE = 3,
};

/* Stored with its numbers little-endian. Bytes that fail the checksum and are fewer than an entry
 * are a torn write, which no request was made on, and are skipped. */
struct ledger_entry {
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
_Static_assert(sizeof(struct ledger_entry) == 48, "the stored format");

/* Of a ledger's first `length` bytes. Stored in the machine's byte order, which `format` shows. */
struct ledger_summary {
    uint64_t format, length, digest;
    struct totals totals[LAST_DAY + 1];
    uint8_t checksum[crypto_shorthash_BYTES];
};

struct ledger {
    int state, fd;
    char *file, *summary_file;
    bool writable;

    struct ledger_summary read;     /* what has been read */
    struct ledger_summary expected; /* the stored summary, if `format` is set */
    bool has_expected;              /* whether `read` has passed through it */
    size_t skipped;                 /* bytes since the last sound entry */
    struct ledger_entry last;       /* that entry, as stored */
    enum ledger_verdict verdict;    /* on that entry */
};

struct ledger *ledger_new(int state, const char *name, int64_t time_ns) NEVER_NULL; /* unread */

struct ledger_entry ledger_seal(struct ledger_entry entry); /* gives its stored form */

/* Counts the entry at `bytes`, or skips one byte. False for an entry of a later format. */
bool ledger_replay(struct ledger *ledger, const uint8_t *bytes);

/* Loads `expected`. Returns 1 if the file exists, be it sound or not, and 0 if it does not. */
int ledger_load_summary(struct ledger *ledger, struct fault *fault);
int ledger_store_summary(struct ledger *ledger, struct fault *fault); /* from `read` */
