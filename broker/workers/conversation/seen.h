/* What the run's conversations have held so far, as keyed hashes. Past a million entries it starts
 * afresh, and a history is then listed once more. */
#pragma once

#include "broker/workers/conversation/span.h"

struct seen_key {
    uint8_t bytes[16];
};

/* The key of `text` where it follows what `before` is the key of. Begin with seen_kind(). */
struct seen_key seen_extend(struct seen_key before, struct span text);
struct seen_key seen_kind(const char *kind);

bool seen_has(struct seen_key key);
bool seen_add(struct seen_key key); /* true if it is new */
void seen_clear(void);
