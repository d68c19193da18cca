#include "broker/record/allowance.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/record/db.h"

#define DAY_NS (INT64_C(86400) * 1000000000)

struct use {
    uint64_t day, records, bytes;
};

static struct allowance imposed;
static char name[32]; /* of the caller's use, in TABLE_META; empty if nothing is imposed */

void allowance_impose(const struct allowance *allowance)
{
    imposed = *allowance;
    snprintf(name, sizeof(name), "use/%" PRIu32, allowance->uid);
}

static struct use use_today(struct txn *txn)
{
    struct use use = {.day = (uint64_t)(clock_wall_ns() / DAY_NS)};
    MDB_val value;

    if (txn_get(txn, TABLE_META, TEXT_VALUE(name), &value) && value.mv_size == sizeof(use) &&
        number_at(value.mv_data) == use.day) {
        use.records = number_at((uint8_t *)value.mv_data + 8);
        use.bytes = number_at((uint8_t *)value.mv_data + 16);
    }
    return use;
}

int allowance_check(struct txn *txn, struct fault *fault)
{
    if (!*name)
        return 0;
    struct use use = use_today(txn);
    bool too_many = use.records >= imposed.records_per_day;

    if (txn_bytes(txn) >= imposed.store_bytes)
        return fail(fault,
                    "the system broker's store is full (storeMiB: %" PRIu64 "); an administrator "
                    "can make room with `portero prune --system`",
                    imposed.store_bytes / MIB);
    if (too_many || use.bytes >= imposed.bytes_per_day)
        return fail(fault,
                    "your runs have used up today's share of the system broker's store (quotas.%s: "
                    "%" PRIu64 "); it is renewed at midnight UTC",
                    too_many ? "recordsPerDay" : "mibPerDay",
                    too_many ? imposed.records_per_day : imposed.bytes_per_day / MIB);
    return 0;
}

uint64_t allowance_mark(struct txn *txn)
{
    return *name ? txn_bytes(txn) : 0;
}

void allowance_charge(struct txn *txn, uint64_t mark, size_t records)
{
    if (!*name)
        return;
    struct use use = use_today(txn);
    uint64_t now = txn_bytes(txn);
    uint64_t stored[] = {htobe64(use.day), htobe64(use.records + records),
                         htobe64(use.bytes + (now > mark ? now - mark : 0))};

    txn_put(txn, TABLE_META, TEXT_VALUE(name), VALUE(stored, sizeof(stored)), 0);
}
