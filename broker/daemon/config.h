/* The daemon's settings, and the check that only root can have chosen them. */
#pragma once

#include <sys/types.h>

#include "broker/shared/retention.h"
#include "proto/buf.h"
#include "proto/fault.h"

#define DAEMON_CONFIG "/etc/portero/daemon.json"
#define DAEMON_PROFILES "/etc/portero/profiles"

enum {
    DAEMON_PROCESSES = 2048 /* the default of quotas.processes */
};

struct config {
    char *socket, *state, *profiles;
    struct buf certificates;
    struct retention retention;
    uid_t uid; /* the service account */
    gid_t gid, approvers, auditors;
    uint64_t store_mib, connections;
    struct {
        uint64_t runs, queries, descriptors, processes, records_per_day, mib_per_day;
        uint64_t memory_mib, cpu_percent, scratch_mib; /* 0 for none */
    } quotas;                                          /* of each caller, or each run */
};

int config_load(struct config *config, const char *path, struct fault *fault);

/* Fails unless nobody but root can change what an absolute path names, or what that holds. */
int check_only_root_writes(const char *path, struct fault *fault);

/* The same for the way to a path and the targets of its links, but not for what it names. */
int check_only_root_places(const char *path, struct fault *fault);

/* As check_only_root_writes(), for a folder and each thing in it. */
int check_only_root_fills(const char *folder, struct fault *fault);
