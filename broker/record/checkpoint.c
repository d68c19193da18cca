#include "broker/record/checkpoint.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "proto/io.h"
#include "proto/text.h"

#define BASE64 sodium_base64_VARIANT_ORIGINAL
#define BASE64_SIZE(size) sodium_base64_ENCODED_LEN(size, BASE64)
#define DASH "\xe2\x80\x94"

enum {
    ED25519 = 1, /* the signed-note algorithm, and the first byte of the key file */
    ID_SIZE = 4,
    TYPED_KEY_SIZE = 1 + crypto_sign_PUBLICKEYBYTES,
    SIGNATURE_SIZE = ID_SIZE + crypto_sign_BYTES,
};

static bool decode(uint8_t *bytes, size_t size, const char *text, size_t length)
{
    size_t got;
    return sodium_base642bin(bytes, size, text, length, NULL, &got, NULL, BASE64) == 0 &&
           got == size;
}

static void derive_id(struct verifier *verifier)
{
    crypto_hash_sha256_state state;
    uint8_t hash[SHA256_SIZE];

    crypto_hash_sha256_init(&state);
    crypto_hash_sha256_update(&state, (const uint8_t *)verifier->name, strlen(verifier->name));
    crypto_hash_sha256_update(&state, (uint8_t[]){'\n', ED25519}, 2);
    crypto_hash_sha256_update(&state, verifier->key, sizeof(verifier->key));
    crypto_hash_sha256_final(&state, hash);
    memcpy(verifier->id, hash, ID_SIZE);
}

static int read_seed(const char *state_path, bool create, struct buf *seed)
{
    AUTO_CLOSE int state = open(state_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (state >= 0 && read_file(state, SIGNING_KEY_FILE, seed) == 0)
        return 0;
    if (state < 0 || errno != ENOENT || !create)
        return -1;
    uint8_t *bytes = buf_reserve(seed, 1 + crypto_sign_SEEDBYTES);
    if (!bytes)
        return -1;
    bytes[0] = ED25519;
    randombytes_buf(bytes + 1, crypto_sign_SEEDBYTES);
    buf_commit(seed, 1 + crypto_sign_SEEDBYTES);
    return replace_file(state, SIGNING_KEY_FILE, seed->data, seed->length, 0600);
}

struct signer *signer_load(const char *state_path, bool create, struct fault *fault)
{
    AUTO_BUF struct buf seed = BUF(KIB);
    struct signer *signer;
    char hex[17];

    if (sodium_init() < 0 || read_seed(state_path, create, &seed) < 0) {
        fault_set(fault, errno, "cannot use the signing key %s/" SIGNING_KEY_FILE, state_path);
        return NULL;
    }
    if (seed.length != 1 + crypto_sign_SEEDBYTES || seed.data[0] != ED25519) {
        fault_set(fault, 0, "%s/" SIGNING_KEY_FILE " is no signing key; restore it", state_path);
        return NULL;
    }
    if (!(signer = sodium_malloc(sizeof(*signer)))) {
        fault_set(fault, errno, "no memory for the signing key");
        return NULL;
    }
    struct verifier *verifier = &signer->verifier;
    crypto_sign_seed_keypair(verifier->key, signer->secret, seed.data + 1);
    snprintf(verifier->name, sizeof(verifier->name), "portero/%s",
             sodium_bin2hex(hex, sizeof(hex), verifier->key, 8));
    derive_id(verifier);
    return signer;
}

void verifier_format(const struct verifier *verifier, char text[KEY_TEXT_SIZE])
{
    uint8_t typed[TYPED_KEY_SIZE] = {ED25519};
    char id[2 * ID_SIZE + 1], key[BASE64_SIZE(TYPED_KEY_SIZE)];

    memcpy(typed + 1, verifier->key, sizeof(verifier->key));
    snprintf(text, KEY_TEXT_SIZE, "%s+%s+%s", verifier->name,
             sodium_bin2hex(id, sizeof(id), verifier->id, ID_SIZE),
             sodium_bin2base64(key, sizeof(key), typed, sizeof(typed), BASE64));
}

int verifier_parse(struct verifier *verifier, const char *text, struct fault *fault)
{
    size_t name_length = strcspn(text, "+ \n");
    const char *key = text[name_length] == '+' ? strchr(text + name_length + 1, '+') : NULL;
    uint8_t typed[TYPED_KEY_SIZE];
    char again[KEY_TEXT_SIZE];

    *verifier = (struct verifier){0};
    if (key && name_length < sizeof(verifier->name) &&
        decode(typed, sizeof(typed), key + 1, strlen(key + 1))) {
        memcpy(verifier->name, text, name_length);
        memcpy(verifier->key, typed + 1, sizeof(verifier->key));
        derive_id(verifier);
        verifier_format(verifier, again);
        if (equal(again, text))
            return 0;
    }
    return fail(fault, "the key is not one that `portero key` prints (NAME+ID+KEY)");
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
    memcpy(signature, signer->verifier.id, ID_SIZE);
    crypto_sign_detached(signature + ID_SIZE, NULL, (const uint8_t *)text, length, signer->secret);
    snprintf(text + length, CHECKPOINT_TEXT_SIZE - length, "\n" DASH " %s %s\n", name,
             sodium_bin2base64(encoded, sizeof(encoded), signature, sizeof(signature), BASE64));
}

static bool signed_by(const struct verifier *verifier, const char *text, size_t length)
{
    AUTO_FREE char *opening = xformat("\n" DASH " %s ", verifier->name);
    uint8_t signature[SIGNATURE_SIZE];

    for (const char *line = text + length; (line = strstr(line, opening));) {
        line += strlen(opening);
        if (decode(signature, sizeof(signature), line, strcspn(line, "\n")) &&
            memcmp(signature, verifier->id, ID_SIZE) == 0)
            return crypto_sign_verify_detached(signature + ID_SIZE, (const uint8_t *)text, length,
                                               verifier->key) == 0;
    }
    return false;
}

int checkpoint_open(struct checkpoint *checkpoint, const char *text,
                    const struct verifier *verifier, struct fault *fault)
{
    const char *blank = strstr(text, "\n\n");
    AUTO_FREE char *body = xstrndup(text, blank ? (size_t)(blank - text) : 0);
    char *rest = body;
    const char *origin = strsep(&rest, "\n"), *size = strsep(&rest, "\n");
    const char *root = strsep(&rest, "\n");

    if (!blank || !root || !text_to_number(size, INT64_MAX, &checkpoint->size) ||
        !decode(checkpoint->root.bytes, SHA256_SIZE, root, strlen(root)))
        return fail(fault, "it is not a checkpoint as `portero checkpoint` prints them");
    if (!equal(origin, verifier->name))
        return fail(fault, "it belongs to %.64s, but the key is that of %s", origin,
                    verifier->name);
    if (!signed_by(verifier, text, (size_t)(blank - text) + 1))
        return fail(fault, "its signature does not match the key of %s", verifier->name);
    return 0;
}
