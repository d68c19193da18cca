/* A live run's recorder can open no file, but it keeps signing.key open. So that file is rewritten
 * in place, which also writes over the old key:
 *
 *   1. the file gets the new key after the old one;
 *   2. one commit adds the record and the hand-over, and names the new key;
 *   3. the file keeps the new key alone.
 *
 * A writer takes whichever key of the file the store names, so any step may be the last. Writers
 * read the file in their turn to open or to write, and it changes only while both are held. */
#include "broker/query/rotate.h"

#include <fcntl.h>
#include <sys/file.h>

#include "broker/query/handover.h"
#include "broker/query/snapshot.h"
#include "proto/places.h"

static int cannot_write(const struct store *store, struct fault *fault)
{
    return fail(fault, "cannot write %s/" SIGNING_KEY_FILE ": %s%s", store->db.path,
                strerror(errno), place_advice(errno));
}

/* A secret key begins with its seed. */
static bool write_key(int file, off_t place, const struct signer *signer)
{
    uint8_t typed[TYPED_KEY_SIZE] = {ED25519};

    memcpy(typed + 1, signer->secret, crypto_sign_SEEDBYTES);
    errno = ENOSPC; /* what a short write means */
    bool written = pwrite(file, typed, sizeof(typed), place * TYPED_KEY_SIZE) == sizeof(typed);
    sodium_memzero(typed, sizeof(typed));
    return written && fsync(file) == 0;
}

/* Leaves in the file the store's key, and after it `next` unless that is NULL. */
static int write_keys(int file, struct store *store, const struct signer *next, struct fault *fault)
{
    if (db_lock(&store->db, fault) < 0)
        return -1;
    int result = db_read(&store->db, store_match_key, store, fault);
    if (result == 0 && !(write_key(file, 0, store->signer) &&
                         (next ? write_key(file, 1, next)
                               : ftruncate(file, TYPED_KEY_SIZE) == 0 && fsync(file) == 0)))
        result = cannot_write(store, fault);
    db_unlock(&store->db);
    return result;
}

static int hand_over(struct txn *txn, void *context, struct fault *fault)
{
    struct store *store = context;
    const struct signer *next = store->successor;
    struct frontier frontier;

    frontier_load(txn, &frontier); /* which the append has just checked */
    if (handover_add(txn, store->signer, next,
                     (struct checkpoint){frontier.size, frontier_root(&frontier)}, fault) < 0)
        return -1;
    txn_put(txn, TABLE_META, TEXT_VALUE("key"), TEXT_VALUE(next->verifier.text), 0);
    return store_match_key(txn, store, fault);
}

int rotation_begin(struct rotation *rotation, struct store *store, struct fault *fault)
{
    AUTO_CLOSE int file = openat(store->db.state, SIGNING_KEY_FILE, O_RDWR | O_CLOEXEC);

    *rotation = (struct rotation){.file = -1};
    if (file < 0)
        return cannot_write(store, fault);
    if (flock(file, LOCK_EX | LOCK_NB) < 0)
        return fail(fault,
                    "a backup or another rotation is under way; try again when it has ended");
    if (turn_take(&store->db.turns, TURN_OPEN, fault) < 0)
        return -1;
    rotation->file = take_fd(&file);

    /* The name is the origin of the store's checkpoints, by which feeds know it, so it stays. */
    struct signer *next = rotation->next = sodium_malloc(sizeof(*next));
    if (!next)
        die("out of memory");
    next->verifier = store->signer->verifier;
    crypto_sign_keypair(next->verifier.key, next->secret);
    verifier_derive(&next->verifier);
    if (write_keys(rotation->file, store, next, fault) < 0)
        return -1;
    memcpy(rotation->old_key, store->signer->verifier.text, KEY_TEXT_SIZE);
    store->successor = next;
    store->hand_over = hand_over;
    return 0;
}

int rotation_end(struct rotation *rotation, struct store *store, struct fault *fault)
{
    int result = rotation->file < 0 ? 0 : write_keys(rotation->file, store, NULL, fault);

    store->hand_over = NULL;
    turn_release(&store->db.turns, TURN_OPEN);
    close_fd(&rotation->file);
    sodium_free(take_pointer(&rotation->next));
    return result;
}
