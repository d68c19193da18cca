/* Git's index. Every name that is reported is a path of a usable length. */
#include <limits.h>

#include "broker/shared/gitindex.h"
#include "tests/fuzz/fuzz.h"

static void check(const struct gitindex_entry *entry, void *context UNUSED)
{
    require(*entry->name && strlen(entry->name) <= PATH_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf index = BUF(MIB);

    buf_add(&index, data, size);
    gitindex_parse(&index, check, NULL);
    return 0;
}
