/* A request of `portero mcp` that needs the broker. Each runs in a process of its own, so that none
 * holds up another, and killing one withdraws its call. */
#pragma once

#include "capsule/client/mcp/mcp.h"

enum {
    MAX_RESPONSE = 128 * 1024 * 1024,
    PROGRESS_EVERY_MS = 10000,
};

struct job {
    pid_t pid; /* 0 until it is started */
    int pipe;
    struct buf unread; /* at its end, the response */
    bool waiting;      /* it has had to wait for a person */

    json_t *progress_token; /* its own; NULL unless the client asked for progress */
    bool server_reports;    /* an mcp.NAME server has reported progress */
    int reminders;          /* how often the client was told that it waits */
    double progress;        /* the last value that the client got */
    int64_t next_reminder_ms;
};

int job_start(struct job *job, const char *request); /* 0, or -1 with errno set */

/* Takes what the job has written, and adds any progress to `out`. False at its end. */
bool job_read(struct job *job, struct buf *out);

/* Tells the client why a call is slow, which also keeps it from timing out. */
void job_remind(struct job *job, struct buf *out);

/* Waits for its process, or kills it. True if `unread` is a whole response, or none is due. */
bool job_end(struct job *job, bool kill_it);
