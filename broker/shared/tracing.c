#include "broker/shared/tracing.h"

#include <fnmatch.h>
#include <sys/mman.h>

#include "proto/path.h"

struct tracing *tracing;

void tracing_map(int memory)
{
    tracing = mmap(NULL, sizeof(*tracing), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (tracing == MAP_FAILED)
        die("cannot share memory with the tracer: %s", strerror(errno));
}

uint64_t kept_hash(const char *path, bool as_folder)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325) + ((uint64_t)as_folder << 32); /* FNV-1a */

    while (*path)
        hash = (hash ^ (uint8_t)*path++) * 0x100000001b3;
    return hash ^ hash >> 32;
}

struct kept *kept_slot(uint64_t hash)
{
    for (uint64_t i = 0; i < KEPT_WAYS; i++) {
        struct kept *slot = &tracing->kept[(hash + i) % KEPT_SLOTS];
        if (slot->hash == hash || !slot->hash)
            return slot;
    }
    return &tracing->kept[hash % KEPT_SLOTS];
}

bool is_kept(uint64_t hash)
{
    const struct kept *slot = kept_slot(hash);
    return slot->hash == hash && slot->question <= tracing->answered;
}

bool needs_no_backup(const char *path, const struct stat *status, TouchKind kind, bool is_new)
{
    AUTO_FREE char *parent = path_parent(path);

    if (!status)
        return is_kept(kept_hash(parent, true));
    /* A folder that moves takes other paths along, and a file with several names changes them. */
    if (S_ISDIR(status->st_mode) ? kind >= TOUCH(MOVE_FROM)
                                 : kind <= TOUCH(ALTER) && status->st_nlink > 1)
        return false;
    return tracing->next_version_ms > clock_steady_ms() &&
           (is_new || is_kept(kept_hash(path, false)));
}

bool exe_is_git(const char *exe)
{
    return exe && equal(path_name(exe), "git");
}

bool exe_looks_first(const char *exe)
{
    return exe && fnmatch("@(cp|mv|ln|install|tar|zip|rsync|ls|find|du|stat|file|gzip)",
                          path_name(exe), FNM_EXTMATCH) == 0;
}
