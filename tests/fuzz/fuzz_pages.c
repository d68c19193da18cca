/* A store's data file. One that passes has every page that its meta page counts, or says that it
 * ends in free ones. */
#include <sys/mman.h>

#include "broker/record/pages.h"
#include "proto/io.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int fd = memfd_create("data.mdb", MFD_CLOEXEC);
    struct pages pages;

    require(fd >= 0 && write_all(fd, data, size) == 0);
    if (!pages_check(fd, &pages))
        require(pages.ends_in_hole == (pages.length > size));
    return 0;
}
