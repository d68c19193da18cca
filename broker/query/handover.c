/* Trusts nothing in a hand-over before both of its signatures hold. The old key's shows that it
 * chose the new one; the new key's, that nobody else can claim to have come before it. */
#include "broker/query/handover.h"

#include <inttypes.h>
#include <stdio.h>

#define TITLE "portero key hand-over" /* no checkpoint's origin has a space */
#define BASE64 sodium_base64_VARIANT_ORIGINAL

void key_chain_free(struct key_chain *chain)
{
    list_free(&chain->handovers);
    free(take_pointer(&chain->links));
}

static char *name_in_store(size_t earlier)
{
    return xformat("handover/%zu", earlier + 1);
}

void key_chain_load(struct txn *txn, struct key_chain *chain)
{
    while (chain->handovers.count < MAX_HANDOVERS) {
        AUTO_FREE char *name = name_in_store(chain->handovers.count);
        MDB_val value;
        if (!txn_get(txn, TABLE_META, TEXT_VALUE(name), &value))
            return;
        list_take(&chain->handovers, xstrndup(value.mv_data, value.mv_size));
    }
}

static bool open_handover(const char *text, const struct verifier *to, struct chain_link *from)
{
    const char *blank = strstr(text, "\n\n");
    size_t length = blank ? (size_t)(blank - text) + 1 : 0;
    AUTO_FREE char *body = xstrndup(text, length);
    char *rest = body, *lines[5];

    for (size_t i = 0; i < COUNT(lines); i++)
        lines[i] = strsep(&rest, "\n");
    return rest && !*rest && equal(lines[0], TITLE) &&
           verifier_parse(&from->key, lines[1], &(struct fault){0}) == 0 &&
           equal(from->key.name, to->name) && equal(lines[2], to->text) &&
           tree_parse(&from->last, lines[3], lines[4]) &&
           note_is_signed_by(&from->key, text, length) && note_is_signed_by(to, text, length);
}

int key_chain_open(struct key_chain *chain, const char *newest, struct fault *fault)
{
    size_t count = chain->handovers.count;
    struct chain_link *links = chain->links = xcalloc(count + 1, sizeof(*links));

    links[count].last.size = UINT64_MAX;
    if (verifier_parse(&links[count].key, newest, fault) < 0)
        return -1;
    for (size_t i = count; i-- > 0;)
        if (!open_handover(chain->handovers.items[i], &links[i + 1].key, &links[i]) ||
            links[i].last.size >= links[i + 1].last.size)
            return fail(fault, "the hand-over to the key %s is not valid", links[i + 1].key.text);
    return 0;
}

bool key_chain_has(const struct key_chain *chain, const char *key)
{
    for (size_t i = 0; i <= chain->handovers.count; i++)
        if (equal(chain->links[i].key.text, key))
            return true;
    return false;
}

int key_chain_checkpoint(const struct key_chain *chain, struct checkpoint *checkpoint,
                         const char *text, struct fault *fault)
{
    for (int i = (int)chain->handovers.count; i >= 0; i--) {
        const struct chain_link *link = &chain->links[i];
        if (checkpoint_open(checkpoint, text, &link->key, fault) < 0)
            continue;
        if (checkpoint->size > link->last.size)
            return fail(fault, "it goes past record %" PRIu64 ", where its key handed over",
                        link->last.size);
        if (i && checkpoint->size <= link[-1].last.size)
            return fail(fault, "it ends before record %" PRIu64 ", where its key took over",
                        link[-1].last.size + 1);
        return i;
    }
    return -1;
}

int handover_add(struct txn *txn, const struct signer *from, const struct signer *to,
                 struct checkpoint tree, struct fault *fault)
{
    AUTO_KEY_CHAIN struct key_chain chain = {0};
    char root[sodium_base64_ENCODED_LEN(SHA256_SIZE, BASE64)], text[4 * CHECKPOINT_TEXT_SIZE];

    key_chain_load(txn, &chain);
    if (chain.handovers.count == MAX_HANDOVERS)
        return fail(fault, "a store's key can be rotated %d times; begin a new store",
                    MAX_HANDOVERS);
    size_t length = (size_t)snprintf(
        text, sizeof(text), TITLE "\n%s\n%s\n%" PRIu64 "\n%s\n\n", from->verifier.text,
        to->verifier.text, tree.size,
        sodium_bin2base64(root, sizeof(root), tree.root.bytes, SHA256_SIZE, BASE64));
    note_sign(from, text, length - 1);
    note_sign(to, text, length - 1);

    AUTO_FREE char *name = name_in_store(chain.handovers.count);
    list_add(&chain.handovers, text);
    txn_put(txn, TABLE_META, TEXT_VALUE(name), TEXT_VALUE(text), 0);
    return key_chain_open(&chain, to->verifier.text, fault); /* before the old key is gone */
}
