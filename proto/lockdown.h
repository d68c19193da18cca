/* Giving up privilege, in stages. Each stage ends the process if it cannot be entered. */
#pragma once

#include <seccomp.h>

#include "proto/base.h"

/* First thing in main(): no core dump, no tracing by the same user, no SIGPIPE. */
void lockdown_memory(void);

/* Keeps only the listed capabilities (CAP_*), and sets no_new_privs. */
void lockdown_capabilities(const int *keep, size_t count);

/* From here on, in every thread, only the listed system calls (SCMP_SYS) work, beside those that
 * any program needs for memory, time, signals, polling and descriptors that it already has. Others
 * fail with ENOSYS. Memory can no longer be made executable, so load every library first. */
void lockdown_syscalls(const int *allowed, size_t count);
