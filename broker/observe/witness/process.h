/* Looking into a process of a capsule. Whatever is learnt here, the process could have changed by
 * the time it matters, so it may be recorded or refused on, but never grants anything. */
#pragma once

#include "broker/core/run.h"
#include "proto/buf.h"

/* The path of its program, or NULL; and of several at the price of one change of ids. */
char *process_exe(struct run *run, pid_t pid);
void process_exes(struct run *run, const pid_t *pids, size_t count, char **exes);

/* The path of one of its folders, where `fd` may be AT_FDCWD; or NULL. */
char *process_folder(struct run *run, pid_t pid, int fd, bool *handed_out);

/* Returns how many bytes could be read. */
size_t process_read(struct run *run, pid_t pid, uint64_t address, void *into, size_t size);

/* False unless a whole path of less than PATH_MAX bytes is there. `calls_from` is the address of
 * the instruction that made the call. */
bool process_read_path(struct run *run, pid_t pid, uint64_t calls_from, uint64_t address,
                       char *into);

/* Fills an empty buffer with as much of its argv as fits, each word with its NUL. */
void process_arguments(struct run *run, pid_t pid, struct buf *words);
