/* A capsule's output on a terminal: it is followed the same however it is cut into reads, and the
 * reset leaves nothing switched on. */
#include "tests/fuzz/fuzz.h"
#include "tools/run/screen.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct screen whole = {0}, pieces = {0};
    char reset[SCREEN_RESET_SIZE];

    screen_follow(&whole, data, size);
    for (size_t i = 0; i < size; i++)
        screen_follow(&pieces, data + i, 1);
    if (whole.changed != pieces.changed ||
        screen_can_interrupt(&whole) != screen_can_interrupt(&pieces))
        abort();
    size_t length = screen_reset(&whole, reset);
    screen_follow(&whole, (const uint8_t *)reset, length);
    if (whole.changed)
        abort();
    return 0;
}
