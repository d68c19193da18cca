/* How much one caller may add to a store that many share. Use is counted in the store itself, in
 * the commit that it pays for, so it holds across runs and restarts. */
#pragma once

#include "proto/fault.h"

struct allowance {
    uint32_t uid;
    uint64_t records_per_day, bytes_per_day; /* days are UTC */
    uint64_t store_bytes;
};

/* On every later store_append() of this process. */
void allowance_impose(const struct allowance *allowance);

struct txn;

/* For store.c, around a batch; both do nothing where none was imposed. The batch that crosses a
 * bound still gets in. */
int allowance_check(struct txn *txn, struct fault *fault);
uint64_t allowance_mark(struct txn *txn);
void allowance_charge(struct txn *txn, uint64_t mark, size_t records);
