/* A git configuration file. A key has no blank in it, as the list of harmless keys assumes, and an
 * include is reported by its absolute path. */
#include "broker/shared/gitconfig.h"
#include "tests/fuzz/fuzz.h"

static void check(const char *key, const char *value, void *context UNUSED)
{
    require(!strpbrk(key, " \t\n"));
    require(!equal(key, "include.path") || value[0] == '/');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf file = BUF(MIB);
    struct gitconfig_reader reader = {"/p/.git/config", "/h", size % 2 ? "/p/.git" : NULL, check,
                                      NULL};

    buf_add(&file, data, size);
    gitconfig_parse(&reader, buf_text(&file));
    return 0;
}
