/* Hands each part to the reader of its format, converts charsets, and holds the limits. */
#include "broker/workers/extract/document.h"

#include <gmime/gmime.h>
#include <iconv.h>

#include "broker/shared/worker.h"
#include "proto/text.h"

enum {
    MAX_DEPTH = 16,
    MAX_EXPANDED = 128 * 1024 * 1024,
    MAX_TEXT = SOURCE_MAX_SIZE - 64, /* which leaves room for a veil's marks */
    PIECE = 16 * 1024,
    WHITE_FROM = 0xf0, /* in each of red, green and blue */
};

/* glibc keeps each in a module, which stays loaded while a converter is open. */
static const char charsets[] =
    "UTF-7 UTF-16 UTF-32 ISO-8859-1 ISO-8859-2 ISO-8859-3 ISO-8859-4 ISO-8859-5 ISO-8859-6 "
    "ISO-8859-7 ISO-8859-8 ISO-8859-9 ISO-8859-10 ISO-8859-11 ISO-8859-13 ISO-8859-14 ISO-8859-15 "
    "ISO-8859-16 CP1250 CP1251 CP1252 CP1253 CP1254 CP1255 CP1256 CP1257 CP1258 CP874 TIS-620 "
    "CP437 CP850 CP852 CP866 KOI8-R KOI8-U MACINTOSH MAC-CYRILLIC IBM037 IBM500 SHIFT_JIS CP932 "
    "EUC-JP ISO-2022-JP EUC-KR CP949 ISO-2022-KR GB2312 GBK GB18030 BIG5 BIG5-HKSCS";

void document_prepare(void)
{
    static iconv_t kept[sizeof(charsets) / 4];
    AUTO_FREE char *names = xstrdup(charsets);
    size_t count = 0;

    g_mime_init();
    for (char *rest = names, *name; (name = strsep(&rest, " "));)
        kept[count++] = iconv_open("UTF-8", name);
    (void)kept;
}

void unref_pointee(void *pointer)
{
    g_clear_object((GObject **)pointer);
}

bool is_white(unsigned rgb)
{
    return (rgb >> 16 & 0xff) >= WHITE_FROM && (rgb >> 8 & 0xff) >= WHITE_FROM &&
           (rgb & 0xff) >= WHITE_FROM;
}

void document_fail(struct document *document, enum examination why)
{
    /* A picture or an unknown attachment is the least of the reasons. */
    if (document->status == EXAMINED || document->status == NOT_EXAMINED_IMAGE_ONLY ||
        document->status == NOT_EXAMINED_UNKNOWN_BINARY)
        document->status = why;
}

static void fill_up(struct document *document)
{
    document_fail(document, NOT_EXAMINED_TOO_LARGE);
    document->is_full = true;
}

bool document_descend(struct document *document)
{
    if (document->depth == MAX_DEPTH)
        document_fail(document, NOT_EXAMINED_TOO_LARGE);
    if (document->depth == MAX_DEPTH || document->is_full)
        return false;
    document->depth++;
    return true;
}

bool document_expand(struct document *document, size_t bytes)
{
    if ((document->expanded += bytes) > MAX_EXPANDED)
        fill_up(document);
    return !document->is_full;
}

void document_flush(struct document *document)
{
    if (document->piece.length)
        document->sink(&document->piece, false, EXAMINED);
    buf_truncate(&document->piece, 0);
}

static void put(struct document *document, const char *text, size_t length)
{
    buf_add(&document->piece, text, length);
    document->written += length;
}

static void set_veil(struct document *document, enum veil veil)
{
    if (veil == document->veil)
        return;
    if (document->veil)
        put(document, VEIL_CLOSE, strlen(VEIL_CLOSE));
    put(document, veil_label(veil), strlen(veil_label(veil)));
    document->veil = veil;
}

void document_write(struct document *document, enum veil veil, const char *text, size_t length)
{
    for (size_t at = 0, size; at < length && !document->is_full; at += size ? size : 1) {
        uint32_t character = 0;
        size = utf8_decode((const uint8_t *)text + at, length - at, &character);
        bool is_blank = size && character <= ' ';
        if (!is_blank || !veil)
            set_veil(document, veil);
        /* The document cannot end a veil by itself. */
        if (!character || character == U'⟦' || character == U'⟧')
            put(document, " ", 1);
        else
            put(document, text + at, size);
        document->shown += !is_blank && !veil;
        if (document->written >= MAX_TEXT)
            fill_up(document);
    }
    if (document->piece.length >= PIECE)
        document_flush(document);
}

void document_write_text(struct document *document, enum veil veil, const char *text)
{
    document_write(document, veil, text, strlen(text));
}

void document_write_line(struct document *document, enum veil veil, const char *text)
{
    if (!text || !*text)
        return;
    document_write_text(document, veil, text);
    document_write_text(document, VEIL_NONE, "\n");
}

static void convert(struct document *document, const char *charset, const void *bytes,
                    size_t length)
{
    AUTO_OBJECT GMimeFilter *filter = g_mime_filter_charset_new(charset, "UTF-8");
    char *text = (char *)bytes;
    size_t before;

    if (filter)
        g_mime_filter_complete(filter, text, length, 0, &text, &length, &before);
    else
        document_fail(document, NOT_EXAMINED_UNKNOWN_CHARSET);
    document_write(document, VEIL_NONE, text, length);
}

void document_examine(struct document *document, const char *media_type, const void *bytes,
                      size_t length)
{
    static format_reader *const readers[] = {
        [FORMAT_MAIL] = mime_read, [FORMAT_PDF] = pdf_read, [FORMAT_OFFICE] = office_read};
    enum format format = format_of(bytes, length);
    char charset[MAX_CHARSET + 1];

    if (!document_descend(document))
        return;
    document_flush(document);
    /* A mail's body that starts by quoting headers is no mail. */
    if (format == FORMAT_MAIL && document->depth > 1 && starts_with(media_type, "text/"))
        format = FORMAT_TEXT;
    if ((format == FORMAT_TEXT || format == FORMAT_BINARY) &&
        charset_of(media_type, bytes, length, charset))
        convert(document, charset, bytes, length);
    else if (format == FORMAT_TEXT)
        document_write(document, VEIL_NONE, bytes, length);
    else if (format < COUNT(readers))
        readers[format](document, bytes, length);
    else
        document_fail(document, examination_of_binary(format, bytes, length));
    document->depth--;
}

void document_extract(const char *media_type, const void *bytes, size_t length, text_sink *sink)
{
    struct document document = {.sink = sink, .piece = BUF(SOURCE_MAX_SIZE)};

    document_examine(&document, media_type, bytes, length);
    set_veil(&document, VEIL_NONE);
    sink(&document.piece, true, document.status);
    buf_free(&document.piece);
}
