#include "broker/workers/content/mapped_text.h"

#include <sys/param.h>
#include <unistr.h>

enum {
    MAX_TEXT = 8 * 1024 * 1024 /* beyond what any document grows to */
};

const char *hiding_name(unsigned hiding)
{
    static const char *const names[HIDDEN_COUNT] = {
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
        "hidden-text",
        "zero-width",
        "entities",
        "quoted-printable",
        "percent-encoding",
        "escapes",
        "lookalike-letters",
        "bidi-controls",
    };
    return hiding ? names[__builtin_ctz(hiding)] : NULL;
}

struct range mapped_span_text(const struct mapped_text *mapped, size_t index)
{
    return (struct range){mapped->spans[index].at, index + 1 < mapped->span_count
                                                       ? mapped->spans[index + 1].at
                                                       : mapped->text.length};
}

static bool is_exact(const struct mapped_text *mapped, size_t index)
{
    struct range text = mapped_span_text(mapped, index);
    return text.to - text.from == mapped->spans[index].to - mapped->spans[index].from;
}

static void append(struct mapped_text *mapped, const void *bytes, size_t count, struct range source,
                   unsigned hiding)
{
    size_t at = mapped->text.length, last = mapped->span_count - 1;
    bool continues = mapped->span_count && is_exact(mapped, last) &&
                     mapped->spans[last].to == source.from &&
                     mapped->spans[last].hiding == hiding && source.to - source.from == count;

    if (!count || !buf_add(&mapped->text, bytes, count))
        return;
    if (continues)
        mapped->spans[last].to = (uint32_t)source.to;
    else
        *APPEND(mapped->spans, mapped->span_count) =
            (struct span){(uint32_t)at, (uint32_t)source.from, (uint32_t)source.to, hiding};
}

void mapped_init(struct mapped_text *mapped, const void *bytes, size_t length)
{
    *mapped = (struct mapped_text){.text = BUF(MAX_TEXT)};
    append(mapped, bytes, length, (struct range){0, length}, 0);
}

void mapped_free(struct mapped_text *mapped)
{
    buf_free(&mapped->text);
    free(take_pointer(&mapped->spans));
    mapped->span_count = 0;
}

/* The last span that starts at or before `at`. There must be one. */
static size_t span_at(const struct mapped_text *mapped, size_t at)
{
    size_t low = 0, high = mapped->span_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(mapped->spans[middle].at <= at ? &low : &high) = middle;
    }
    return low;
}

static struct range source_within(const struct mapped_text *mapped, size_t index, struct range text)
{
    const struct span *span = &mapped->spans[index];
    if (!is_exact(mapped, index))
        return (struct range){span->from, span->to};
    return (struct range){span->from + (text.from - span->at), span->from + (text.to - span->at)};
}

struct range mapped_to_source(const struct mapped_text *mapped, struct range text)
{
    if (!mapped->span_count)
        return (struct range){0, 0};
    size_t first = MIN(text.from, mapped->text.length - 1);
    size_t last = text.to > text.from ? MIN(text.to, mapped->text.length) - 1 : first;
    struct range head =
        source_within(mapped, span_at(mapped, first), (struct range){first, first + 1});
    struct range tail =
        source_within(mapped, span_at(mapped, last), (struct range){last, last + 1});

    if (text.from > first)
        return (struct range){head.to, head.to};
    return (struct range){head.from, text.to > text.from ? MAX(tail.to, head.from) : head.from};
}

struct range mapped_from_source(const struct mapped_text *mapped, struct range source)
{
    struct range found = {0, 0};

    for (size_t i = 0; i < mapped->span_count && mapped->spans[i].from < source.to; i++) {
        const struct span *span = &mapped->spans[i];
        struct range text = mapped_span_text(mapped, i);
        if (span->to <= source.from)
            continue;
        if (is_exact(mapped, i)) {
            text.from += MAX(source.from, span->from) - span->from;
            text.to -= span->to - MIN(source.to, span->to);
        }
        found = (struct range){found.to ? found.from : text.from, text.to};
    }
    return found;
}

unsigned mapped_hiding(const struct mapped_text *mapped, struct range text)
{
    unsigned hiding = 0;
    for (size_t i = span_at(mapped, text.from);
         i < mapped->span_count && mapped->spans[i].at < text.to; i++)
        hiding |= mapped->spans[i].hiding;
    return hiding;
}

static void copy(struct mapped_text *out, const struct mapped_text *in, struct range text,
                 unsigned hiding)
{
    for (size_t i = span_at(in, text.from); text.from < text.to; i++) {
        struct range part = {text.from, MIN(text.to, mapped_span_text(in, i).to)};
        append(out, in->text.data + part.from, part.to - part.from, source_within(in, i, part),
               in->spans[i].hiding | hiding);
        text.from = part.to;
    }
}

void mapped_clone(struct mapped_text *clone, const struct mapped_text *mapped)
{
    *clone = (struct mapped_text){.text = BUF(MAX_TEXT)};
    copy(clone, mapped, (struct range){0, mapped->text.length}, 0);
}

static void keep_up_to(struct rewrite *rewrite, size_t from, size_t to)
{
    if (from < rewrite->done || to < from || to > rewrite->length)
        abort();
    copy(&rewrite->out, rewrite->in, (struct range){rewrite->done, from}, 0);
    rewrite->done = to;
}

void rewrite_put(struct rewrite *rewrite, size_t from, size_t to, const void *bytes, size_t count,
                 unsigned hiding)
{
    struct range text = {from, to};
    keep_up_to(rewrite, from, to);
    if (count)
        append(&rewrite->out, bytes, count, mapped_to_source(rewrite->in, text),
               mapped_hiding(rewrite->in, text) | hiding);
}

void rewrite_put_character(struct rewrite *rewrite, size_t from, size_t to, uint32_t character,
                           unsigned hiding)
{
    uint8_t bytes[4];
    int count = u8_uctomb(bytes, character, sizeof(bytes));
    rewrite_put(rewrite, from, to, bytes, count > 0 ? (size_t)count : 0, hiding);
}

void rewrite_hide(struct rewrite *rewrite, size_t from, size_t to, unsigned hiding)
{
    keep_up_to(rewrite, from, to);
    copy(&rewrite->out, rewrite->in, (struct range){from, to}, hiding);
}

bool mapped_rewrite(struct mapped_text *mapped, rewrite_pass *pass)
{
    struct rewrite rewrite = {.text = mapped->text.data,
                              .length = mapped->text.length,
                              .in = mapped,
                              .out.text = BUF(MAX_TEXT)};
    if (rewrite.length)
        pass(&rewrite);
    if (!rewrite.done) {
        mapped_free(&rewrite.out);
        return false;
    }
    keep_up_to(&rewrite, rewrite.length, rewrite.length);
    mapped_free(mapped);
    *mapped = rewrite.out;
    return true;
}
