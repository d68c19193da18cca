/* The keys that a store has had. Each hands over to the next in a note that both sign, and that
 * names the last tree for which the old one speaks. docs/evidence.md gives the format. */
#pragma once

#include "broker/query/proof.h"
#include "broker/record/db.h"

enum {
    MAX_HANDOVERS = 10000
};

struct key_chain {
    struct list handovers; /* oldest first; nothing vouches for them until key_chain_open() */
    struct chain_link {
        struct verifier key;
        struct checkpoint last; /* the tree that it handed over; for the newest, no bound */
    } * links;                  /* one more than hand-overs */
};

void key_chain_free(struct key_chain *chain);
#define AUTO_KEY_CHAIN __attribute__((cleanup(key_chain_free)))

void key_chain_load(struct txn *txn, struct key_chain *chain); /* the store's hand-overs */

/* Fails unless the hand-overs lead, with no gap, to `newest`. */
int key_chain_open(struct key_chain *chain, const char *newest, struct fault *fault);
bool key_chain_has(const struct key_chain *chain, const char *key);

/* Opens a checkpoint that one of the keys signed while it was in use. Returns that key's place. */
int key_chain_checkpoint(const struct key_chain *chain, struct checkpoint *checkpoint,
                         const char *text, struct fault *fault);

/* Stores the next hand-over. */
int handover_add(struct txn *txn, const struct signer *from, const struct signer *to,
                 struct checkpoint tree, struct fault *fault);
