/* The memory that the broker shares with portero-tracer, so that most calls need no round trip.
 * Nothing in it permits anything: it only says which calls the witness need not hold. */
#pragma once

#include <stdatomic.h>

#include "broker/shared/file_version.h"
#include "proto/base.h"
#include "proto/witness.h"

enum {
    KEPT_SLOTS = 1 << 17,
    KEPT_WAYS = 8,
    PASSED_SLOTS = 1024,
};

/* How far the grant alone still decides. */
enum leeway {
    LEEWAY_NONE,     /* files were revoked, or the run's state is about to change */
    LEEWAY_IN_SCOPE, /* a person has added to the grant */
    LEEWAY_ALL,
    GATE_STEP = 4,
};

extern struct tracing {
    /* The calls that have passed, times GATE_STEP, plus the leeway: one word, so that none passes
     * once the broker has taken the leeway away. */
    _Atomic uint64_t gate;
    _Atomic uint64_t delivered;
    _Atomic pid_t pids[256]; /* by pid's last byte: who connected to the broker's socket */
    char exes[256][256];

    /* The paths that portero-backup knows. One that is pushed out only costs another wait. */
    _Atomic int64_t next_version_ms;
    _Atomic size_t answered;
    struct kept {
        _Atomic uint64_t hash;
        _Atomic size_t question; /* it is kept once this many are answered */
    } kept[KEPT_SLOTS];

    struct passed {
        uint32_t watch, mode; /* as in a WatchedCall, which would cost more to pack and unpack */
        int64_t time_ns;
        struct file_version version;
        uint8_t use, op, change, is_judged, is_late;
        char texts[467]; /* the program, the path as asked and the real one, each with its NUL */
    } passed[PASSED_SLOTS];
} * tracing;

void tracing_map(int memory);

/* With `as_folder`, a path stands for the new names in it. */
uint64_t kept_hash(const char *path, bool as_folder);
struct kept *kept_slot(uint64_t hash); /* where it is, or would go */
bool is_kept(uint64_t hash);

/* Whether a name may change without waiting for the backup. `status` is NULL if nothing has it.
 * `is_new`: the run has just made it. */
bool needs_no_backup(const char *path, const struct stat *status, TouchKind kind, bool is_new);

/* `exe` may be NULL. */
bool exe_is_git(const char *exe);
bool exe_looks_first(const char *exe); /* it never opens what stat() does not find */
