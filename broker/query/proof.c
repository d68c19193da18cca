#include "broker/query/proof.h"

#include "proto/text.h"

size_t tree_path(uint64_t index, uint64_t size, struct span path[TREE_MAX_HEIGHT])
{
    size_t count = 0;

    for (uint64_t from = 0, to = size; to - from > 1;) {
        uint64_t split = from + ((uint64_t)1 << (63 - __builtin_clzll(to - from - 1)));
        if (index < split) {
            path[count++] = (struct span){split, to};
            to = split;
        } else {
            path[count++] = (struct span){from, split};
            from = split;
        }
    }
    return count;
}

bool tree_includes(struct hash root, uint64_t size, uint64_t index, struct hash leaf,
                   const struct hash *proof, size_t count)
{
    struct span path[TREE_MAX_HEIGHT];

    if (index >= size || tree_path(index, size, path) != count)
        return false;
    for (size_t i = 0; i < count; i++)
        leaf = path[count - 1 - i].from > index ? tree_parent(leaf, proof[i])
                                                : tree_parent(proof[i], leaf);
    return hash_equal(root, leaf.bytes);
}

static bool decode(uint8_t *bytes, size_t size, const char *text, size_t length)
{
    size_t got;
    return sodium_base642bin(bytes, size, text, length, NULL, &got, NULL,
                             sodium_base64_VARIANT_ORIGINAL) == 0 &&
           got == size;
}

int verifier_parse(struct verifier *verifier, const char *text, struct fault *fault)
{
    size_t name_length = strcspn(text, "+ \n");
    const char *key = text[name_length] == '+' ? strchr(text + name_length + 1, '+') : NULL;
    uint8_t typed[TYPED_KEY_SIZE];

    *verifier = (struct verifier){0};
    if (key && name_length < sizeof(verifier->name) &&
        decode(typed, sizeof(typed), key + 1, strlen(key + 1))) {
        memcpy(verifier->name, text, name_length);
        memcpy(verifier->key, typed + 1, sizeof(verifier->key));
        verifier_derive(verifier);
        if (equal(verifier->text, text))
            return 0;
    }
    return fail(fault, "the key is not one that `portero key` prints (NAME+ID+KEY)");
}

bool note_is_signed_by(const struct verifier *verifier, const char *text, size_t length)
{
    AUTO_FREE char *opening = xformat("\n" NOTE_DASH " %s ", verifier->name);
    uint8_t signature[SIGNATURE_SIZE];

    for (const char *line = text + length; (line = strstr(line, opening));) {
        line += strlen(opening);
        if (decode(signature, sizeof(signature), line, strcspn(line, "\n")) &&
            memcmp(signature, verifier->id, KEY_ID_SIZE) == 0)
            return crypto_sign_verify_detached(signature + KEY_ID_SIZE, (const uint8_t *)text,
                                               length, verifier->key) == 0;
    }
    return false;
}

bool tree_parse(struct checkpoint *tree, const char *size, const char *root)
{
    return text_to_number(size, INT64_MAX, &tree->size) &&
           decode(tree->root.bytes, SHA256_SIZE, root, strlen(root));
}

int checkpoint_open(struct checkpoint *checkpoint, const char *text,
                    const struct verifier *verifier, struct fault *fault)
{
    const char *blank = strstr(text, "\n\n");
    AUTO_FREE char *body = xstrndup(text, blank ? (size_t)(blank - text) : 0);
    char *rest = body;
    const char *origin = strsep(&rest, "\n"), *size = strsep(&rest, "\n");
    const char *root = strsep(&rest, "\n");

    if (!blank || !root || !tree_parse(checkpoint, size, root))
        return fail(fault, "it is not a checkpoint as `portero checkpoint` prints them");
    if (!equal(origin, verifier->name))
        return fail(fault, "it belongs to %.64s, but the key is that of %s", origin,
                    verifier->name);
    if (!note_is_signed_by(verifier, text, (size_t)(blank - text) + 1))
        return fail(fault, "its signature does not match the key of %s", verifier->name);
    return 0;
}
