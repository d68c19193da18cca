/* The standard streams of `portero`. Commands print with stdio and check nothing: a write that
 * fails is reported once, at exit, with a failing status. */
#pragma once

/* Call it first. Ends the process if it cannot be done. */
void output_init(void);

/* Reports what a file system defers until a file is closed, as NFS does, and leaves `fd` open.
 * Returns 0, or -1 with errno set. */
int output_check_close(int fd);
