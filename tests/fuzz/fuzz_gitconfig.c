/* A git configuration file. A key has no blank in it, an include is reported by its absolute path,
 * and adding a setting that runs a program is never a harmless change. */
#include "broker/shared/gitconfig_rules.h"
#include "tests/fuzz/fuzz.h"

static void check(const struct gitconfig_setting *setting, void *context UNUSED)
{
    require(!strpbrk(setting->key, " \t\n"));
    require(!equal(setting->key, "include.path") || setting->value[0] == '/');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf file = BUF(MIB);
    struct gitconfig_reader reader = {"/p/.git/config", "/h", size % 2 ? "/p/.git" : NULL, check,
                                      NULL};
    struct gitconfig_change change = {.on_address = check};

    buf_add(&file, data, size);
    gitconfig_parse(&reader, buf_text(&file));

    AUTO_FREE char *longer = xformat("%s\n\n[core]\nfsmonitor = x\n", buf_text(&file));
    require(!gitconfig_change_is_harmless(&change, buf_text(&file), longer));
    list_free(&change.new_remotes);
    return 0;
}
