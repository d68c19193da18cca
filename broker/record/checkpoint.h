/* Signed checkpoints in the C2SP formats tlog-checkpoint and signed-note, with Ed25519. */
#pragma once

#include <sodium.h>

#include "broker/record/tree.h"

#define NOTE_DASH "\xe2\x80\x94" /* opens a signature's line */

enum {
    ED25519 = 1, /* the signed-note algorithm, and the first byte of the key file */
    KEY_ID_SIZE = 4,
    TYPED_KEY_SIZE = 1 + crypto_sign_PUBLICKEYBYTES,
    SIGNATURE_SIZE = KEY_ID_SIZE + crypto_sign_BYTES,
    KEY_TEXT_SIZE = 128,
    CHECKPOINT_TEXT_SIZE = 320,
};

struct verifier {
    char name[48]; /* also the origin line of its checkpoints */
    uint8_t id[KEY_ID_SIZE];
    uint8_t key[crypto_sign_PUBLICKEYBYTES];
};

struct signer {
    struct verifier verifier;
    uint8_t secret[crypto_sign_SECRETKEYBYTES];
};

struct checkpoint {
    uint64_t size;
    struct hash root;
};

/* Both set errno on failure, to EINVAL for a file that is no key. The key is read into locked
 * memory; free it with sodium_free(). */
int signer_create(int state, const char *name);
struct signer *signer_load(int state, const char *name);

void verifier_derive_id(struct verifier *verifier); /* from its name and key */
void verifier_format(const struct verifier *verifier, char text[KEY_TEXT_SIZE]);

void checkpoint_sign(const struct signer *signer, struct checkpoint checkpoint,
                     char text[CHECKPOINT_TEXT_SIZE]);
