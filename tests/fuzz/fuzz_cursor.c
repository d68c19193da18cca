/* A feed's cursor file. Whatever is accepted has a name, and a position within its tree. */
#include "tests/fuzz/fuzz.h"
#include "tools/record/cursor.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct cursor cursor;

    if (cursor_parse(&cursor, text))
        require(*cursor.origin && starts_with(text, cursor.origin) &&
                (!cursor.tree.size || cursor.seq <= cursor.tree.size));
    return 0;
}
