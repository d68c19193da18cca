/* The console's files, built into the program. They hold no data, so they need no token. */
#include "tools/console/console/console.h"

#define EMBED(name, file)                                                                 \
    __asm__(".pushsection .rodata\n" #name "_start: .incbin \"tools/console/assets/" file \
            "\"\n" #name "_end: .popsection");                                            \
    extern const char name##_start[] __attribute__((visibility("hidden"))),               \
        name##_end[] __attribute__((visibility("hidden")))

EMBED(page, "index.html");
EMBED(style, "console.css");
EMBED(page_style, "pages.css");
EMBED(icon, "icon.svg");
EMBED(approvals, "approvals.js");
EMBED(changes, "changes.js");
EMBED(chart, "chart.js");
EMBED(console, "console.js");
EMBED(conversation, "conversation.js");
EMBED(detail, "detail.js");
EMBED(elements, "elements.js");
EMBED(frame, "frame.js");
EMBED(guard, "guard.js");
EMBED(overview, "overview.js");
EMBED(records, "records.js");
EMBED(run, "run.js");
EMBED(search, "search.js");
EMBED(session, "session.js");
EMBED(spend, "spend.js");
EMBED(timeline, "timeline.js");

const struct asset *asset_find(const char *path)
{
    static const char javascript[] = "text/javascript; charset=utf-8";
    static const struct asset assets[] = {
        {"/", "text/html; charset=utf-8", page_start, page_end},
        {"/console.css", "text/css; charset=utf-8", style_start, style_end},
        {"/icon.svg", "image/svg+xml", icon_start, icon_end},
        {"/pages.css", "text/css; charset=utf-8", page_style_start, page_style_end},
        {"/approvals.js", javascript, approvals_start, approvals_end},
        {"/changes.js", javascript, changes_start, changes_end},
        {"/chart.js", javascript, chart_start, chart_end},
        {"/console.js", javascript, console_start, console_end},
        {"/conversation.js", javascript, conversation_start, conversation_end},
        {"/detail.js", javascript, detail_start, detail_end},
        {"/elements.js", javascript, elements_start, elements_end},
        {"/frame.js", javascript, frame_start, frame_end},
        {"/guard.js", javascript, guard_start, guard_end},
        {"/overview.js", javascript, overview_start, overview_end},
        {"/records.js", javascript, records_start, records_end},
        {"/run.js", javascript, run_start, run_end},
        {"/search.js", javascript, search_start, search_end},
        {"/session.js", javascript, session_start, session_end},
        {"/spend.js", javascript, spend_start, spend_end},
        {"/timeline.js", javascript, timeline_start, timeline_end},
    };

    for (size_t i = 0; i < COUNT(assets); i++)
        if (equal(path, assets[i].path))
            return &assets[i];
    return NULL;
}
