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
    SIGNATURE_LINE_SIZE = 160,
    CHECKPOINT_TEXT_SIZE = 320,
};

struct verifier {
    char name[48]; /* also the origin line of its checkpoints */
    uint8_t id[KEY_ID_SIZE];
    uint8_t key[crypto_sign_PUBLICKEYBYTES];
    char text[KEY_TEXT_SIZE]; /* as `portero key` prints it */
};

struct signer {
    struct verifier verifier;
    uint8_t secret[crypto_sign_SECRETKEYBYTES];
};

int signer_create(int state, const char *name); /* -1 with errno */
/* The file holds two keys during a rotation. Takes the one that is `key`, or with NULL the first.
 */
bool signer_load(struct signer *signer, int file, const char *key);

void verifier_derive(struct verifier *verifier); /* its id and text, from its name and key */
/* Adds a line to a note's text, with a signature of its first `length` bytes. */
void note_sign(const struct signer *signer, char *text, size_t length);
