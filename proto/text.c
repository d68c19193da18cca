#include "proto/text.h"

size_t utf8_decode(const uint8_t *bytes, size_t length, uint32_t *character)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};

    if (length == 0)
        return 0;
    if (bytes[0] < 0x80) {
        *character = bytes[0];
        return 1;
    }
    size_t size = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || size > length)
        return 0;
    uint32_t value = bytes[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    if (value < least[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *character = value;
    return size;
}

bool utf8_valid(const void *bytes, size_t length)
{
    uint32_t character;
    for (size_t at = 0, size; at < length; at += size)
        if (!(size = utf8_decode((const uint8_t *)bytes + at, length - at, &character)))
            return false;
    return true;
}

bool text_is_invisible(uint32_t character)
{
    static const uint32_t ranges[][2] = {
        {0x00, 0x1f},     {0x7f, 0x9f},     {0xad, 0xad},     {0x34f, 0x34f},   {0x61c, 0x61c},
        {0x115f, 0x1160}, {0x180e, 0x180e}, {0x200b, 0x200f}, {0x2028, 0x202e}, {0x2060, 0x206f},
        {0x3164, 0x3164}, {0xfeff, 0xfeff}, {0xffa0, 0xffa0}, {0xfff9, 0xfffb}, {0xe0000, 0xe0fff},
    };
    for (size_t i = 0; i < COUNT(ranges) && character >= ranges[i][0]; i++)
        if (character <= ranges[i][1])
            return true;
    return false;
}

static bool add_short_escape(struct buf *out, uint32_t character)
{
    const char *name = character == '\n'   ? "\\n"
                       : character == '\r' ? "\\r"
                       : character == '\t' ? "\\t"
                                           : NULL;
    if (name)
        buf_add_text(out, name);
    return name != NULL;
}

static void escape(struct buf *out, const uint8_t *bytes, size_t length, bool keep_lines)
{
    for (size_t at = 0, size; at < length; at += size ? size : 1) {
        uint32_t character = ' ';
        for (size = 0; at + size < length && size < out->limit - out->length &&
                       bytes[at + size] >= ' ' && bytes[at + size] <= '~';)
            size++;
        size = size ? size : utf8_decode(bytes + at, length - at, &character);
        bool kept = keep_lines && (character == '\n' || character == '\t');
        if (size && (kept || !text_is_invisible(character)))
            buf_add(out, bytes + at, size);
        else if (size > 1)
            buf_format(out, character > 0xffff ? "\\U%08x" : "\\u%04x", character);
        else if (!add_short_escape(out, character))
            buf_format(out, "\\x%02x", bytes[at]);
    }
}

void text_escape(struct buf *out, const void *bytes, size_t length)
{
    escape(out, bytes, length, false);
}

void text_escape_lines(struct buf *out, const void *bytes, size_t length)
{
    escape(out, bytes, length, true);
}

static void add_json_escape(struct buf *out, uint32_t character)
{
    if (character == '"' || character == '\\')
        buf_format(out, "\\%c", (char)character);
    else if (character > 0xffff)
        buf_format(out, "\\u%04x\\u%04x", 0xd7c0 + (character >> 10), 0xdc00 + (character & 0x3ff));
    else if (!add_short_escape(out, character))
        buf_format(out, "\\u%04x", character);
}

void text_json(struct buf *out, const void *bytes, size_t length)
{
    const uint8_t *text = length ? bytes : (const uint8_t *)"";
    size_t plain = 0;

    buf_add_byte(out, '"');
    for (size_t at = 0; at < length;) {
        uint32_t character = 0;
        size_t size = utf8_decode(text + at, length - at, &character);
        if (size && character != '"' && character != '\\' && !text_is_invisible(character)) {
            at += size;
            continue;
        }
        buf_add(out, text + plain, at - plain);
        add_json_escape(out, size ? character : 0xdc00U + text[at]);
        plain = at += size ? size : 1;
    }
    buf_add(out, text + plain, length - plain);
    buf_add_byte(out, '"');
}

bool text_to_number(const char *text, uint64_t most, uint64_t *number)
{
    uint64_t value = 0;
    if (!*text)
        return false;
    for (; *text; text++) {
        uint64_t digit = (uint64_t)(*text - '0');
        if (digit > 9 || digit > most || value > (most - digit) / 10)
            return false;
        value = value * 10 + digit;
    }
    *number = value;
    return true;
}
