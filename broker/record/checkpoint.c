#include "broker/record/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>

#include "proto/io.h"

#define BASE64 sodium_base64_VARIANT_ORIGINAL
#define BASE64_SIZE(size) sodium_base64_ENCODED_LEN(size, BASE64)

void verifier_derive_id(struct verifier *verifier)
{
    crypto_hash_sha256_state state;
    uint8_t hash[SHA256_SIZE];

    crypto_hash_sha256_init(&state);
    crypto_hash_sha256_update(&state, (const uint8_t *)verifier->name, strlen(verifier->name));
    crypto_hash_sha256_update(&state, (uint8_t[]){'\n', ED25519}, 2);
    crypto_hash_sha256_update(&state, verifier->key, sizeof(verifier->key));
    crypto_hash_sha256_final(&state, hash);
    memcpy(verifier->id, hash, KEY_ID_SIZE);
}

int signer_create(int state, const char *name)
{
    uint8_t file[1 + crypto_sign_SEEDBYTES] = {ED25519};

    randombytes_buf(file + 1, crypto_sign_SEEDBYTES);
    int result = replace_file(state, name, file, sizeof(file), 0600);
    sodium_memzero(file, sizeof(file));
    return result;
}

struct signer *signer_load(int state, const char *name)
{
    AUTO_BUF struct buf seed = BUF(KIB);
    struct signer *signer;
    char hex[17];

    if (sodium_init() < 0 || (read_file(state, name, &seed) < 0 && errno != EFBIG))
        return NULL;
    if (seed.length != 1 + crypto_sign_SEEDBYTES || seed.data[0] != ED25519) {
        errno = EINVAL;
        return NULL;
    }
    if (!(signer = sodium_malloc(sizeof(*signer))))
        return NULL;
    struct verifier *verifier = &signer->verifier;
    crypto_sign_seed_keypair(verifier->key, signer->secret, seed.data + 1);
    snprintf(verifier->name, sizeof(verifier->name), "portero/%s",
             sodium_bin2hex(hex, sizeof(hex), verifier->key, 8));
    verifier_derive_id(verifier);
    return signer;
}

void verifier_format(const struct verifier *verifier, char text[KEY_TEXT_SIZE])
{
    uint8_t typed[TYPED_KEY_SIZE] = {ED25519};
    char id[2 * KEY_ID_SIZE + 1], key[BASE64_SIZE(TYPED_KEY_SIZE)];

    memcpy(typed + 1, verifier->key, sizeof(verifier->key));
    snprintf(text, KEY_TEXT_SIZE, "%s+%s+%s", verifier->name,
             sodium_bin2hex(id, sizeof(id), verifier->id, KEY_ID_SIZE),
             sodium_bin2base64(key, sizeof(key), typed, sizeof(typed), BASE64));
}

void checkpoint_sign(const struct signer *signer, struct checkpoint checkpoint,
                     char text[CHECKPOINT_TEXT_SIZE])
{
    const char *name = signer->verifier.name;
    uint8_t signature[SIGNATURE_SIZE];
    char encoded[BASE64_SIZE(SIGNATURE_SIZE)];

    sodium_bin2base64(encoded, sizeof(encoded), checkpoint.root.bytes, SHA256_SIZE, BASE64);
    size_t length = (size_t)snprintf(text, CHECKPOINT_TEXT_SIZE, "%s\n%" PRIu64 "\n%s\n", name,
                                     checkpoint.size, encoded);
    memcpy(signature, signer->verifier.id, KEY_ID_SIZE);
    crypto_sign_detached(signature + KEY_ID_SIZE, NULL, (const uint8_t *)text, length,
                         signer->secret);
    snprintf(text + length, CHECKPOINT_TEXT_SIZE - length, "\n" NOTE_DASH " %s %s\n", name,
             sodium_bin2base64(encoded, sizeof(encoded), signature, sizeof(signature), BASE64));
}
