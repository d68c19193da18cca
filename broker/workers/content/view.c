#include "broker/workers/content/view.h"

#include <sys/param.h>
#include <unistr.h>

enum {
    MAX_TEXT = 8 * 1024 * 1024 /* beyond what any document grows to */
};

const char *veil_name(unsigned veils)
{
    static const char *const names[VEIL_COUNT] = {
        "unicode-tags",
        "zero-width",
        "white-on-white",
        "hidden-html",
        "terminal-escape",
        "hidden-html",
        "comment",
        "attribute",
        "script",
        "base64",
        "hex",
        "base64",
        "zero-width",
        "entities",
        "quoted-printable",
        "percent-encoding",
        "escapes",
        "lookalike-letters",
        "bidi-controls",
    };
    return veils ? names[__builtin_ctz(veils)] : NULL;
}

struct range view_span_text(const struct view *view, size_t index)
{
    return (struct range){view->spans[index].at, index + 1 < view->span_count
                                                     ? view->spans[index + 1].at
                                                     : view->text.length};
}

static bool is_exact(const struct view *view, size_t index)
{
    struct range text = view_span_text(view, index);
    return text.to - text.from == view->spans[index].to - view->spans[index].from;
}

static void append(struct view *view, const void *bytes, size_t count, struct range source,
                   unsigned veils)
{
    size_t at = view->text.length, last = view->span_count - 1;
    bool continues = view->span_count && is_exact(view, last) &&
                     view->spans[last].to == source.from && view->spans[last].veils == veils &&
                     source.to - source.from == count;

    if (!count || !buf_add(&view->text, bytes, count))
        return;
    if (continues)
        view->spans[last].to = (uint32_t)source.to;
    else
        *APPEND(view->spans, view->span_count) =
            (struct span){(uint32_t)at, (uint32_t)source.from, (uint32_t)source.to, veils};
}

void view_init(struct view *view, const void *bytes, size_t length)
{
    *view = (struct view){.text = BUF(MAX_TEXT)};
    append(view, bytes, length, (struct range){0, length}, 0);
}

void view_free(struct view *view)
{
    buf_free(&view->text);
    free(take_pointer(&view->spans));
    view->span_count = 0;
}

/* The last span that starts at or before `at`. There must be one. */
static size_t span_at(const struct view *view, size_t at)
{
    size_t low = 0, high = view->span_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(view->spans[middle].at <= at ? &low : &high) = middle;
    }
    return low;
}

static struct range source_within(const struct view *view, size_t index, struct range text)
{
    const struct span *span = &view->spans[index];
    if (!is_exact(view, index))
        return (struct range){span->from, span->to};
    return (struct range){span->from + (text.from - span->at), span->from + (text.to - span->at)};
}

struct range view_to_source(const struct view *view, struct range text)
{
    if (!view->span_count)
        return (struct range){0, 0};
    size_t first = MIN(text.from, view->text.length - 1);
    size_t last = text.to > text.from ? MIN(text.to, view->text.length) - 1 : first;
    struct range head = source_within(view, span_at(view, first), (struct range){first, first + 1});
    struct range tail = source_within(view, span_at(view, last), (struct range){last, last + 1});

    if (text.from > first)
        return (struct range){head.to, head.to};
    return (struct range){head.from, text.to > text.from ? MAX(tail.to, head.from) : head.from};
}

struct range view_from_source(const struct view *view, struct range source)
{
    struct range found = {0, 0};

    for (size_t i = 0; i < view->span_count && view->spans[i].from < source.to; i++) {
        const struct span *span = &view->spans[i];
        struct range text = view_span_text(view, i);
        if (span->to <= source.from)
            continue;
        if (is_exact(view, i)) {
            text.from += MAX(source.from, span->from) - span->from;
            text.to -= span->to - MIN(source.to, span->to);
        }
        found = (struct range){found.to ? found.from : text.from, text.to};
    }
    return found;
}

unsigned view_veils(const struct view *view, struct range text)
{
    unsigned veils = 0;
    for (size_t i = span_at(view, text.from); i < view->span_count && view->spans[i].at < text.to;
         i++)
        veils |= view->spans[i].veils;
    return veils;
}

static void copy(struct view *out, const struct view *in, struct range text, unsigned veils)
{
    for (size_t i = span_at(in, text.from); text.from < text.to; i++) {
        struct range part = {text.from, MIN(text.to, view_span_text(in, i).to)};
        append(out, in->text.data + part.from, part.to - part.from, source_within(in, i, part),
               in->spans[i].veils | veils);
        text.from = part.to;
    }
}

void view_clone(struct view *clone, const struct view *view)
{
    *clone = (struct view){.text = BUF(MAX_TEXT)};
    copy(clone, view, (struct range){0, view->text.length}, 0);
}

static void keep_up_to(struct rewrite *rewrite, size_t from, size_t to)
{
    if (from < rewrite->done || to < from || to > rewrite->length)
        abort();
    copy(&rewrite->out, rewrite->in, (struct range){rewrite->done, from}, 0);
    rewrite->done = to;
}

void rewrite_put(struct rewrite *rewrite, size_t from, size_t to, const void *bytes, size_t count,
                 unsigned veils)
{
    struct range text = {from, to};
    keep_up_to(rewrite, from, to);
    if (count)
        append(&rewrite->out, bytes, count, view_to_source(rewrite->in, text),
               view_veils(rewrite->in, text) | veils);
}

void rewrite_put_character(struct rewrite *rewrite, size_t from, size_t to, uint32_t character,
                           unsigned veils)
{
    uint8_t bytes[4];
    int count = u8_uctomb(bytes, character, sizeof(bytes));
    rewrite_put(rewrite, from, to, bytes, count > 0 ? (size_t)count : 0, veils);
}

void rewrite_veil(struct rewrite *rewrite, size_t from, size_t to, unsigned veils)
{
    keep_up_to(rewrite, from, to);
    copy(&rewrite->out, rewrite->in, (struct range){from, to}, veils);
}

bool view_rewrite(struct view *view, rewrite_pass *pass)
{
    struct rewrite rewrite = {.text = view->text.data,
                              .length = view->text.length,
                              .in = view,
                              .out.text = BUF(MAX_TEXT)};
    if (rewrite.length)
        pass(&rewrite);
    if (!rewrite.done) {
        view_free(&rewrite.out);
        return false;
    }
    keep_up_to(&rewrite, rewrite.length, rewrite.length);
    view_free(view);
    *view = rewrite.out;
    return true;
}
