/* A `portero` command that the library has started on the host, and the lines that it writes. */
#pragma once

#include "capsule/client/client.h"

enum {
    PROCESS_STATUS_FD = 3
};

struct process {
    pid_t pid; /* 0 once it was waited for */
    int lines;
    struct buf unread;
    size_t handed_out; /* the line at the front of `unread` that the caller holds */
};

/* Starts `portero` with the words of `count` lists, each of which is NULL or ends with NULL. Each
 * of `fds` that is not negative lands at its own index, and the pipe for lines at `lines_at`.
 * Returns 0, or -1 with errno. */
int process_start(struct process *process, const char *const *const *lists, size_t count,
                  const int fds[3], int lines_at);

/* Each waits for a whole line. At the end they give NULL with an errno of 0. */
const char *process_peek_line(struct process *process); /* it ends with a line feed */
const char *process_next_line(struct process *process);

/* Drops the lines that are left, and returns the exit status, or -1 with errno. */
int process_finish(struct process *process);

/* A command that runs by itself. What it says of a failure is kept for the caller. */
struct portero_query {
    struct process process;
    int errors;
    char error[sizeof(struct fault)];
};

portero_query *query_start(const char *const *words, const char *const *options);
