/* The tree against RFC 6962's recursive definition, for every small size. */
#include <setjmp.h>
#include <stdarg.h>

#include "broker/query/proof.h"

#undef fail
#include <cmocka.h>

static struct hash leaf(uint64_t index)
{
    return tree_leaf(&index, sizeof(index));
}

static struct hash defined_root(uint64_t from, uint64_t to)
{
    uint64_t left = 1;

    if (to - from == 1)
        return leaf(from);
    while (left * 2 < to - from)
        left *= 2;
    return tree_parent(defined_root(from, from + left), defined_root(from + left, to));
}

static void test_the_frontier_gives_the_defined_root(void **state UNUSED)
{
    struct frontier frontier = {0};

    assert_true(hash_equal(frontier_root(&frontier), blob_of("", 0).sha256));
    for (uint64_t size = 1; size <= 130; size++) {
        frontier_push(&frontier, leaf(size - 1), 0);
        assert_true(hash_equal(frontier_root(&frontier), defined_root(0, size).bytes));
    }
}

static void test_a_proof_holds_for_its_leaf_and_place_alone(void **state UNUSED)
{
    for (uint64_t size = 1; size <= 35; size++) {
        struct hash root = defined_root(0, size), proof[TREE_MAX_HEIGHT] = {0};
        struct span path[TREE_MAX_HEIGHT];

        for (uint64_t index = 0; index < size; index++) {
            size_t count = tree_path(index, size, path);
            for (size_t i = 0; i < count; i++)
                proof[count - 1 - i] = defined_root(path[i].from, path[i].to);
            assert_true(tree_includes(root, size, index, leaf(index), proof, count));
            assert_false(tree_includes(root, size, index, leaf(index + 1), proof, count));
            assert_false(tree_includes(root, size, index + 1, leaf(index), proof, count));
            assert_false(tree_includes(root, size, index, leaf(index), proof, count + 1));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_frontier_gives_the_defined_root),
        cmocka_unit_test(test_a_proof_holds_for_its_leaf_and_place_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
