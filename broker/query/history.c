/* Compares an earlier tree with the store's. It trusts the store's hashes: `portero verify` is what
 * checks those against the records. */
#include "broker/query/history.h"

#include "broker/query/search.h"

struct comparison {
    struct checkpoint tree;
    bool same;
};

static int compare(struct txn *txn, void *context, struct fault *fault)
{
    struct comparison *comparison = context;
    struct hash root;

    if (comparison->tree.size > txn->size)
        return 0;
    if (span_root(txn, (struct span){0, comparison->tree.size}, &root, fault) < 0)
        return -1;
    comparison->same = hash_equal(root, comparison->tree.root.bytes);
    return 0;
}

int reader_has_tree(struct reader *reader, struct checkpoint tree, struct fault *fault)
{
    struct comparison comparison = {.tree = tree};

    if (!tree.size)
        return 1;
    return reader_read(reader, compare, &comparison, fault) < 0 ? -1 : comparison.same;
}
