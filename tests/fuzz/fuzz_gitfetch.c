/* The body of a fetch. It never passes for two kinds, and what git sends as it is holds no NUL. */
#include "broker/workers/proxy/git_fetch.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct git_fetch heads[] = {
        {"POST", "/r/git-upload-pack", NULL, "application/x-git-upload-pack-request", NULL},
        {"POST", "/r/git-upload-pack", NULL, "application/x-git-upload-pack-request", "gzip"},
        {"POST", "/r/info/lfs/objects/batch", NULL, "application/vnd.git-lfs+json", NULL},
    };
    AUTO_BUF struct buf body = BUF(MIB);
    int kinds = 0;

    buf_add(&body, data, size);
    for (size_t i = 0; i < COUNT(heads); i++) {
        bool is_one = git_fetch_is_one(&heads[i], &body);
        require(!is_one || heads[i].encoding || strlen(buf_text(&body)) == body.length);
        kinds += is_one;
    }
    require(kinds <= 1);
    return 0;
}
