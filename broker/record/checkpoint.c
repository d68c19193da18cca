#include "broker/record/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>

#include "proto/io.h"

#define BASE64 sodium_base64_VARIANT_ORIGINAL
#define BASE64_SIZE(size) sodium_base64_ENCODED_LEN(size, BASE64)

void verifier_derive(struct verifier *verifier)
{
    crypto_hash_sha256_state state;
    uint8_t hash[SHA256_SIZE], typed[TYPED_KEY_SIZE] = {ED25519};
    char id[2 * KEY_ID_SIZE + 1], key[BASE64_SIZE(TYPED_KEY_SIZE)];

    crypto_hash_sha256_init(&state);
    crypto_hash_sha256_update(&state, (const uint8_t *)verifier->name, strlen(verifier->name));
    crypto_hash_sha256_update(&state, (uint8_t[]){'\n', ED25519}, 2);
    crypto_hash_sha256_update(&state, verifier->key, sizeof(verifier->key));
    crypto_hash_sha256_final(&state, hash);
    memcpy(verifier->id, hash, KEY_ID_SIZE);
    memcpy(typed + 1, verifier->key, sizeof(verifier->key));
    snprintf(verifier->text, KEY_TEXT_SIZE, "%s+%s+%s", verifier->name,
             sodium_bin2hex(id, sizeof(id), verifier->id, KEY_ID_SIZE),
             sodium_bin2base64(key, sizeof(key), typed, sizeof(typed), BASE64));
}

int signer_create(int state, const char *name)
{
    uint8_t file[1 + crypto_sign_SEEDBYTES] = {ED25519};

    randombytes_buf(file + 1, crypto_sign_SEEDBYTES);
    int result = replace_file(state, name, file, sizeof(file), 0600);
    sodium_memzero(file, sizeof(file));
    return result;
}

bool signer_load(struct signer *signer, int file, const char *key)
{
    struct verifier *verifier = &signer->verifier;
    uint8_t seeds[2 * TYPED_KEY_SIZE + 1];
    ssize_t length = pread(file, seeds, sizeof(seeds), 0), at = 0;
    char hex[17];
    bool found = false;

    for (; !found && at < length && length % TYPED_KEY_SIZE == 0; at += TYPED_KEY_SIZE) {
        crypto_sign_seed_keypair(verifier->key, signer->secret, seeds + at + 1);
        snprintf(verifier->name, sizeof(verifier->name), "portero/%.16s",
                 key && starts_with(key, "portero/")
                     ? key + strlen("portero/")
                     : sodium_bin2hex(hex, sizeof(hex), verifier->key, 8));
        verifier_derive(verifier);
        found = seeds[at] == ED25519 && (!key || equal(key, verifier->text));
    }
    sodium_memzero(seeds, sizeof(seeds));
    return found;
}

void note_sign(const struct signer *signer, char *text, size_t length)
{
    uint8_t signature[SIGNATURE_SIZE];
    char encoded[BASE64_SIZE(SIGNATURE_SIZE)];

    memcpy(signature, signer->verifier.id, KEY_ID_SIZE);
    crypto_sign_detached(signature + KEY_ID_SIZE, NULL, (uint8_t *)text, length, signer->secret);
    snprintf(text + strlen(text), SIGNATURE_LINE_SIZE, NOTE_DASH " %s %s\n", signer->verifier.name,
             sodium_bin2base64(encoded, sizeof(encoded), signature, sizeof(signature), BASE64));
}
