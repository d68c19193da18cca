/* What the broker noted during a run, gathered in bounded memory for the closing summary. */
#pragma once

#include "proto/base.h"
#include "proto/launch.pb-c.h"

struct refusal {
    char *text; /* escaped */
    char *advice;
    char *path; /* empty unless a file tool was refused */
    uint64_t count;
    bool forbidden, is_telemetry;
};

/* A name in the capsule's own home, at or below which files were made. */
struct stray {
    char *name;
    int64_t files; /* less those that were removed */
};

struct notes {
    struct refusal *refusals; /* the first few hundred that differ */
    size_t refusal_count;
    struct stray *strays;
    size_t stray_count;
    struct list probed; /* the last routine probes that failed, oldest first */
};

void notes_add(struct notes *notes, const Portero__Note *note, const Portero__Launch *launch);

/* Whether a refused host or URL only reports usage or looks for an update. */
bool notes_is_telemetry(const char *arg);
