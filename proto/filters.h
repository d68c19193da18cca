/* System call filters as BPF. capsule/filters/main.c has libseccomp compile them when Portero is
 * built, so that no run waits for that. */
#pragma once

#include <linux/filter.h>
#include <stdint.h>

extern const uint32_t filter_architecture; /* AUDIT_ARCH_*; the filters kill a caller of another */

/* What every confined program of Portero's may call. The rest fails with ENOSYS. */
extern const struct sock_fprog filter_basic;

/* A capsule's, as capsule/filter.h describes them. */
extern const struct sock_fprog filter_capsule, filter_witness, filter_witness_all,
    filter_witness_writes, filter_renames;
