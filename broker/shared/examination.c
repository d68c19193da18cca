#include "broker/shared/examination.h"

#include <strings.h>
#include <sys/param.h>

#include "proto/text.h"

#define BEGINS(bytes, length, mark) \
    ((length) >= sizeof(mark) - 1 && memcmp(bytes, mark, sizeof(mark) - 1) == 0)
#define HOLDS(bytes, length, mark) (memmem(bytes, length, mark, sizeof(mark) - 1) != NULL)

#define NAME_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

const char *veil_label(enum veil veil)
{
    static const char *const labels[VEIL_COUNT] = {
        "",
        VEIL_OPEN "property: ",
        VEIL_OPEN "comment: ",
        VEIL_OPEN "hidden: ",
        VEIL_OPEN "tiny: ",
        VEIL_OPEN "white: ",
    };
    return labels[veil];
}

static const char *wide_charset(const void *bytes, size_t length)
{
    if (BEGINS(bytes, length, "\xff\xfe\0\0") || BEGINS(bytes, length, "\0\0\xfe\xff"))
        return "UTF-32";
    if (BEGINS(bytes, length, "\xff\xfe") || BEGINS(bytes, length, "\xfe\xff"))
        return "UTF-16";
    if (BEGINS(bytes, length, "<\0?\0x\0"))
        return "UTF-16LE";
    return BEGINS(bytes, length, "\0<\0?\0x") ? "UTF-16BE" : NULL;
}

bool looks_like_text(const void *head, size_t length)
{
    size_t controls = 0, sample = MIN(length, DOCUMENT_HEAD);

    for (const uint8_t *c = head; c < (const uint8_t *)head + sample; c++)
        controls += *c < ' ' && (*c < '\b' || *c > '\r') && *c != '\033';
    return controls <= 4 + sample / 32 || wide_charset(head, length);
}

/* The head as a string, without a UTF-8 byte order mark or leading blanks. */
static const char *head_text(const void *bytes, size_t length, char copy[DOCUMENT_HEAD + 1])
{
    *(char *)mempcpy(copy, bytes, MIN(length, DOCUMENT_HEAD)) = 0;
    copy += starts_with(copy, "\xef\xbb\xbf") ? 3 : 0;
    return copy + strspn(copy, " \t\r\n");
}

static bool is_mail(const char *text)
{
    static const char *const headers[] = {"From:", "Received:", "MIME-Version:", "Return-Path:"};

    if (!starts_with(text, "From ") && text[strspn(text, NAME_BYTES)] != ':')
        return false;
    for (; text && *text != '\n' && *text != '\r'; text = strchr(text, '\n'), text += text != NULL)
        for (size_t i = 0; i < COUNT(headers); i++)
            if (strncasecmp(text, headers[i], strlen(headers[i])) == 0)
                return true;
    return false;
}

/* By the names of its first entries, so that a run's JAR files and wheels are left alone. */
static bool is_office(const void *head, size_t length)
{
    static const char *const names[] = {"[Content_Types].xml",
                                        "_rels/",
                                        "docProps/",
                                        "word/",
                                        "xl/",
                                        "ppt/",
                                        "oasis.opendocument",
                                        "content.xml",
                                        "META-INF/manifest.xml"};

    for (size_t i = 0; BEGINS(head, length, "PK\3\4") && i < COUNT(names); i++)
        if (memmem(head, MIN(length, DOCUMENT_HEAD), names[i], strlen(names[i])))
            return true;
    return false;
}

enum format format_of(const void *head, size_t length)
{
    char copy[DOCUMENT_HEAD + 1];

    if (!length)
        return FORMAT_TEXT;
    const char *text = head_text(head, length, copy);
    if (starts_with(text, "%PDF-"))
        return FORMAT_PDF;
    if (is_office(head, length))
        return FORMAT_OFFICE;
    if (looks_like_text(head, length))
        return is_mail(text) ? FORMAT_MAIL : FORMAT_TEXT;
    if (starts_with(text, "\xd0\xcf\x11\xe0"))
        return FORMAT_COMPOUND;
    if (starts_with(text, "\x89PNG") || starts_with(text, "\xff\xd8\xff") ||
        starts_with(text, "GIF8") || starts_with(text, "II*") || BEGINS(head, length, "MM\0*") ||
        (starts_with(text, "RIFF") && HOLDS(head, MIN(length, 12), "WEBP")))
        return FORMAT_IMAGE;
    return FORMAT_BINARY;
}

bool is_document(const void *head, size_t length)
{
    enum format format = format_of(head, length);
    return format >= FORMAT_MAIL && format <= FORMAT_COMPOUND;
}

enum examination examination_of_binary(enum format format, const void *bytes, size_t length)
{
    if (format == FORMAT_COMPOUND && HOLDS(bytes, length, "E\0n\0c\0r\0y\0p\0t\0e\0d\0P\0a\0c\0k"))
        return NOT_EXAMINED_ENCRYPTED;
    return format == FORMAT_IMAGE ? NOT_EXAMINED_IMAGE_ONLY : NOT_EXAMINED_UNKNOWN_BINARY;
}

/* The value after `key` in a media type or a tag. */
static bool find_label(const char *text, const char *key, char label[MAX_CHARSET + 1])
{
    const char *at = text ? strcasestr(text, key) : NULL;

    if (!at || at > text + strcspn(text, ">"))
        return false;
    at += strlen(key);
    at += strspn(at, " \t\r\n=\"'");
    size_t length = strspn(at, NAME_BYTES ".:");
    *(char *)mempcpy(label, at, MIN(length, MAX_CHARSET)) = 0;
    return length > 0;
}

static bool find_in_markup(const char *text, char label[MAX_CHARSET + 1])
{
    bool found = starts_with(text, "<?xml") && find_label(text, "encoding", label);

    for (; !found && (text = strcasestr(text, "<meta")); text++)
        found = find_label(text, "charset", label);
    /* Whatever could be read as ASCII is not UTF-16, as the HTML standard also has it. */
    return found && strncasecmp(label, "utf-16", 6) != 0;
}

bool charset_of(const char *media_type, const void *bytes, size_t length,
                char charset[MAX_CHARSET + 1])
{
    char copy[DOCUMENT_HEAD + 1];
    const char *wide = wide_charset(bytes, length);

    if (wide)
        return memcpy(charset, wide, strlen(wide) + 1);
    if (!length || BEGINS(bytes, length, "\xef\xbb\xbf") ||
        !(find_label(media_type, "charset", charset) ||
          find_in_markup(head_text(bytes, length, copy), charset)) ||
        !strcasecmp(charset, "utf-8") || !strcasecmp(charset, "utf8") ||
        !strcasecmp(charset, "us-ascii"))
        return false;
    /* UTF-8 under a wrong label stays as it is, or the label would hide its invisible characters.
     * Only the charsets that shift, or are wide, can pass for it. */
    return !utf8_valid(bytes, length) || memchr(bytes, 0, length) ||
           HOLDS(bytes, length, "\033$") || !strcasecmp(charset, "utf-7");
}
