/* A git configuration file, which is also every file that it includes. A value that is written
 * back quoted must read the same. */
#include "broker/shared/gitconfig.h"
#include "tests/fuzz/fuzz.h"

static struct buf file, rewritten;

int __wrap_read_file(int folder, const char *path, struct buf *out);
int __wrap_read_file(int folder UNUSED, const char *path, struct buf *out)
{
    const struct buf *content = equal(path, "rewritten") ? &rewritten : &file;

    return buf_add(out, content->data, content->length) ? 0 : -1;
}

static void keep_value(const char *key UNUSED, const char *value, void *kept)
{
    buf_add_text(kept, value);
}

static void write_back(const char *key UNUSED, const char *value, void *context UNUSED)
{
    AUTO_BUF struct buf again = BUF(MIB);

    if (strlen(value) > 16 * KIB)
        return;
    rewritten = BUF(MIB);
    buf_add_text(&rewritten, "[user]\nname = ");
    gitconfig_quote(&rewritten, value);
    gitconfig_read(&(struct gitconfig_reader){"/h", NULL, keep_value, &again}, "rewritten");
    require(equal(buf_text(&again), value));
    buf_free(&rewritten);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    file = BUF(MIB);
    buf_add(&file, data, size);
    gitconfig_read(&(struct gitconfig_reader){"/h", size % 2 ? "/p/.git" : NULL, write_back, NULL},
                   "/p/.git/config");
    buf_free(&file);
    return 0;
}
