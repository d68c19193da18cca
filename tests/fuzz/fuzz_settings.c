/* A package manager's settings, in each format. With no key allowed, no value comes through, and
 * with all allowed, the copy stays in proportion. */
#include "broker/launcher/programs/settings.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const formats[] = {"ini", "toml", "yaml", "xml"};
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO_FREE char *stripped = settings_without_credentials(text);

    require(!stripped || strlen(stripped) <= size);
    for (size_t i = 0; i < COUNT(formats); i++) {
        struct settings_filter none = {0}, all = {0};
        list_add(&none.reported, "*");
        list_add(&all.allowed, "*");
        settings_filter(&none, formats[i], text);
        settings_filter(&all, formats[i], text);
        require(!none.kept.length || (equal(formats[i], "xml") && *none.kept.data == '<'));
        require(all.kept.length <= 4 * size + 16);
        settings_filter_free(&none);
        settings_filter_free(&all);
    }
    return 0;
}
