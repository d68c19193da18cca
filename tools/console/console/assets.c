/* The console's files, built into the program. They hold no data, so they need no token. */
#include "tools/console/console/console.h"

#define EMBED(name, file)                                                                 \
    __asm__(".pushsection .rodata\n" #name "_start: .incbin \"tools/console/assets/" file \
            "\"\n" #name "_end: .popsection");                                            \
    extern const char name##_start[] __attribute__((visibility("hidden"))),               \
        name##_end[] __attribute__((visibility("hidden")))

EMBED(page, "index.html");
EMBED(style, "console.css");
EMBED(icon, "icon.svg");
EMBED(script, "console.js");
EMBED(elements, "elements.js");
EMBED(pages, "pages.js");
EMBED(run, "run.js");

const struct asset *asset_find(const char *path)
{
    static const char javascript[] = "text/javascript; charset=utf-8";
    static const struct asset assets[] = {
        {"/", "text/html; charset=utf-8", page_start, page_end},
        {"/console.css", "text/css; charset=utf-8", style_start, style_end},
        {"/icon.svg", "image/svg+xml", icon_start, icon_end},
        {"/console.js", javascript, script_start, script_end},
        {"/elements.js", javascript, elements_start, elements_end},
        {"/pages.js", javascript, pages_start, pages_end},
        {"/run.js", javascript, run_start, run_end},
    };

    for (size_t i = 0; i < COUNT(assets); i++)
        if (equal(path, assets[i].path))
            return &assets[i];
    return NULL;
}
