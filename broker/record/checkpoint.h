/* Signed checkpoints in the C2SP formats tlog-checkpoint and signed-note, with Ed25519. */
#pragma once

#include <sodium.h>

#include "broker/record/tree.h"

#define SIGNING_KEY_FILE "signing.key"

enum {
    KEY_TEXT_SIZE = 128,
    CHECKPOINT_TEXT_SIZE = 320,
};

struct verifier {
    char name[48]; /* also the origin line of its checkpoints */
    uint8_t id[4];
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

/* Reads the key of a state folder into locked memory; free it with sodium_free(). With `create`, a
 * missing one is made. Else fault->code is ENOENT. */
struct signer *signer_load(const char *state_path, bool create, struct fault *fault);

void verifier_format(const struct verifier *verifier, char text[KEY_TEXT_SIZE]);
int verifier_parse(struct verifier *verifier, const char *text, struct fault *fault);

void checkpoint_sign(const struct signer *signer, struct checkpoint checkpoint,
                     char text[CHECKPOINT_TEXT_SIZE]);
/* Trusts nothing in `text`. Signatures by other keys, such as a witness's, are passed over. */
int checkpoint_open(struct checkpoint *checkpoint, const char *text,
                    const struct verifier *verifier, struct fault *fault);
