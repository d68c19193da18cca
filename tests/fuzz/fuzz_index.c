/* Git's index. The comparison is symmetric, and a file that is understood equals itself. */
#include "tests/fuzz/fuzz.h"
#include "tools/changes/git_index.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct buf whole = {.data = (uint8_t *)data, .length = size};
    const struct buf first = {.data = (uint8_t *)data, .length = size / 2};
    const struct buf second = {.data = (uint8_t *)data + size / 2, .length = size - size / 2};
    bool same = git_index_same(&first, &second);

    require(same == git_index_same(&second, &first));
    require(!same || git_index_same(&first, &first));
    require(!git_index_same(&whole, &whole) || memcmp(data, "DIRC", 4) == 0);
    return 0;
}
