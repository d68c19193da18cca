/* The order of the decoders, and those that undo an escape at a time. The format is never taken
 * from a name or a media type, which the author of a document chooses. */
#include "broker/workers/content/decode.h"

#include <strings.h>

#include "broker/shared/examination.h"

enum {
    MAX_NESTING = 3, /* encodings within encodings, on each side of the markup */
};

int32_t decode_hex_digits(const uint8_t *text, size_t count)
{
    int32_t value = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_hex_digit(text[i]))
            return -1;
        value = value * 16 + (is_digit(text[i]) ? text[i] - '0' : (text[i] | 0x20) - 'a' + 10);
    }
    return value;
}

/* Moves *at to the next `byte` that has not been rewritten. */
static bool seek(const struct rewrite *rewrite, size_t *at, char byte)
{
    size_t from = *at > rewrite->done ? *at : rewrite->done;
    const uint8_t *found =
        from < rewrite->length ? memchr(rewrite->text + from, byte, rewrite->length - from) : NULL;
    if (found)
        *at = (size_t)(found - rewrite->text);
    return found != NULL;
}

/* Accents and punctuation are encoded for good reasons; a plain letter is not. */
static unsigned if_needless(uint32_t character, enum hiding hiding)
{
    return is_letter(character) ? hiding : 0;
}

static void put_hex_byte(struct rewrite *rewrite, size_t at, size_t prefix, enum hiding hiding)
{
    int32_t value = decode_hex_digits(rewrite->text + at + prefix, 2);
    if (value >= '\t')
        rewrite_put(rewrite, at, at + prefix + 2, &(uint8_t){(uint8_t)value}, 1,
                    if_needless((uint32_t)value, hiding));
}

static size_t soft_break_length(const uint8_t *text)
{
    return text[1] == '\n' ? 2 : text[1] == '\r' && text[2] == '\n' ? 3 : 0;
}

/* "size=20" is no escape, so it takes a header, two escapes in a row, or a word cut by "=". */
static bool looks_quoted_printable(const struct rewrite *rewrite)
{
    size_t spaces = 0;

    for (size_t at = 0; seek(rewrite, &at, '='); at++) {
        const uint8_t *text = rewrite->text + at;
        size_t soft = soft_break_length(text);
        int32_t value = decode_hex_digits(text + 1, 2);
        if (value >= 0 && text[3] == '=' && decode_hex_digits(text + 4, 2) >= 0)
            return true;
        if (soft && at > 60 && is_letter(text[-1]) && is_letter(text[soft]) &&
            memchr(text - 30, ' ', 30) && !memchr(text - 60, '\n', 60))
            return true;
        if (value == ' ' && is_letter(text[3]) && ++spaces == 3)
            return true;
    }
    return memmem(rewrite->text, rewrite->length, "uoted-printable", 15) ||
           memmem(rewrite->text, rewrite->length, "uoted-Printable", 15) ||
           memmem(rewrite->text, rewrite->length, "UOTED-PRINTABLE", 15);
}

static void decode_quoted_printable(struct rewrite *rewrite)
{
    if (!looks_quoted_printable(rewrite))
        return;
    for (size_t at = 0; seek(rewrite, &at, '='); at++) {
        const uint8_t *text = rewrite->text + at;
        size_t soft = soft_break_length(text);
        if (soft)
            rewrite_put(rewrite, at, at + soft, NULL, 0, 0);
        else if (text[1] && text[1] < 'a' && text[2] < 'a')
            put_hex_byte(rewrite, at, 1, HIDDEN_QUOTED_PRINTABLE);
    }
}

static void decode_percent(struct rewrite *rewrite)
{
    for (size_t at = 0; seek(rewrite, &at, '%'); at++)
        put_hex_byte(rewrite, at, 1, HIDDEN_PERCENT);
}

static void put_unicode_escape(struct rewrite *rewrite, size_t at)
{
    const uint8_t *text = rewrite->text + at;
    int32_t value = decode_hex_digits(text + 2, 4), low = -1;

    if (value >= 0xd800 && value < 0xdc00 && text[6] == '\\' && text[7] == 'u')
        low = decode_hex_digits(text + 8, 4);
    if (low >= 0xdc00 && low < 0xe000)
        rewrite_put_character(rewrite, at, at + 12,
                              (uint32_t)(0x10000 + ((value - 0xd800) << 10) + low - 0xdc00), 0);
    else if (value >= 0)
        rewrite_put_character(rewrite, at, at + 6, (uint32_t)value,
                              if_needless((uint32_t)value, HIDDEN_ESCAPE));
}

/* As in JSON strings, and so in rows and MCP results. */
static void decode_backslashes(struct rewrite *rewrite)
{
    static const char escapes[] = "nrt\"/\\", meanings[] = "\n\r\t\"/\\";

    for (size_t at = 0; seek(rewrite, &at, '\\'); at++) {
        uint8_t next = rewrite->text[at + 1];
        if (next == 'u')
            put_unicode_escape(rewrite, at);
        else if (next == 'x')
            put_hex_byte(rewrite, at, 2, HIDDEN_ESCAPE);
        else if (is_one_of(next, escapes))
            rewrite_put(rewrite, at, at + 2, &meanings[strchr(escapes, next) - escapes], 1, 0);
    }
}

/* Those that can spell a word, a path or an address in English or Spanish. */
static uint32_t named_entity(const char *name, size_t length)
{
    static const struct {
        const char *name;
        uint32_t character;
    } entities[] = {
        {"amp", '&'},      {"lt", '<'},       {"gt", '>'},       {"quot", '"'},
        {"apos", '\''},    {"nbsp", ' '},     {"sol", '/'},      {"period", '.'},
        {"commat", '@'},   {"colon", ':'},    {"comma", ','},    {"lowbar", '_'},
        {"tilde", '~'},    {"num", '#'},      {"equals", '='},   {"quest", '?'},
        {"excl", '!'},     {"lpar", '('},     {"rpar", ')'},     {"lsqb", '['},
        {"rsqb", ']'},     {"vert", '|'},     {"dollar", '$'},   {"NewLine", '\n'},
        {"Tab", '\t'},     {"hyphen", '-'},   {"ndash", 0x2013}, {"mdash", 0x2014},
        {"lsquo", 0x2018}, {"rsquo", 0x2019}, {"ldquo", 0x201c}, {"rdquo", 0x201d},
        {"laquo", 0xab},   {"raquo", 0xbb},   {"iexcl", 0xa1},   {"iquest", 0xbf},
        {"aacute", 0xe1},  {"eacute", 0xe9},  {"iacute", 0xed},  {"oacute", 0xf3},
        {"uacute", 0xfa},  {"ntilde", 0xf1},  {"uuml", 0xfc},    {"Aacute", 0xc1},
        {"Eacute", 0xc9},  {"Iacute", 0xcd},  {"Oacute", 0xd3},  {"Uacute", 0xda},
        {"Ntilde", 0xd1},  {"shy", 0xad},     {"zwnj", 0x200c},  {"zwj", 0x200d},
        {"ensp", ' '},     {"emsp", ' '},     {"thinsp", ' '},   {"ZeroWidthSpace", 0x200b},
    };
    for (size_t i = 0; i < COUNT(entities); i++)
        if (strncmp(entities[i].name, name, length) == 0 && !entities[i].name[length])
            return entities[i].character;
    return 0;
}

static void decode_entities(struct rewrite *rewrite)
{
    for (size_t at = 0; seek(rewrite, &at, '&'); at++) {
        const char *name = (const char *)rewrite->text + at + 1, *end = name;
        unsigned long character = 0;

        if (*name == '#' && is_alphanumeric((uint8_t)name[1])) {
            bool hex = (name[1] | 0x20) == 'x';
            character = strtoul(name + 1 + hex, (char **)&end, hex ? 16 : 10);
        } else {
            while (is_letter((uint8_t)*end))
                end++;
            character = *end == ';' ? named_entity(name, (size_t)(end - name)) : 0;
        }
        if (character && character <= 0x10ffff)
            rewrite_put_character(rewrite, at, at + 1 + (size_t)(end - name) + (*end == ';'),
                                  (uint32_t)character,
                                  if_needless((uint32_t)character, HIDDEN_ENTITY));
    }
}

static size_t line_end(const struct rewrite *rewrite, size_t at)
{
    return seek(rewrite, &at, '\n') ? at : rewrite->length;
}

/* Markdown's "[//]: # (text)", a link definition that leads nowhere. */
static void decode_link_comments(struct rewrite *rewrite)
{
    for (size_t at = 0; seek(rewrite, &at, ']'); at++) {
        const char *text = (const char *)rewrite->text + at;
        if (starts_with(text, "]: # ") || starts_with(text, "]: <> "))
            rewrite_hide(rewrite, at + 5, line_end(rewrite, at), HIDDEN_COMMENT);
    }
}

/* Drops a terminal's control sequences, and marks what lies under "conceal". */
static void decode_terminal(struct rewrite *rewrite)
{
    bool concealed = false;

    for (size_t at = 0; seek(rewrite, &at, '\033'); at++) {
        const char *text = (const char *)rewrite->text + at;
        size_t length = text[1] == '[' ? 2 + strspn(text + 2, "0123456789;?") : 0;
        if (!length || !is_letter((uint8_t)text[length]))
            continue;
        if (concealed)
            rewrite_hide(rewrite, rewrite->done, at, HIDDEN_TERMINAL);
        rewrite_put(rewrite, at, at + length + 1, NULL, 0, 0);
        if (text[length] == 'm')
            concealed = starts_with(text, "\033[8m") || starts_with(text, "\033[0;8m");
    }
    if (concealed)
        rewrite_hide(rewrite, rewrite->done, rewrite->length, HIDDEN_TERMINAL);
}

/* iCalendar and vCard cut a long line anywhere, and go on after a blank. */
static void decode_folded_lines(struct rewrite *rewrite)
{
    const char *text = (const char *)rewrite->text;
    bool inside = false;

    for (size_t at = 0; at < rewrite->length; at = line_end(rewrite, at) + 1) {
        const char *line = text + at + (starts_with(text + at, "\xef\xbb\xbf") ? 3 : 0);
        if (inside && is_one_of((uint8_t)*line, " \t"))
            rewrite_put(rewrite, at - 1 - (text[at - 2] == '\r' && at - 2 >= rewrite->done), at + 1,
                        NULL, 0, 0);
        else if (!strncasecmp(line, "BEGIN:VCA", 9) || !strncasecmp(line, "END:VCA", 7))
            inside = (*line | 0x20) == 'b';
    }
}

/* The marks that portero-extract puts around what a document's reader would not see. */
static void decode_veils(struct rewrite *rewrite)
{
    static const unsigned hidings[VEIL_COUNT] = {
        [VEIL_PROPERTY] = HIDDEN_ATTRIBUTE, [VEIL_COMMENT] = HIDDEN_COMMENT,
        [VEIL_HIDDEN] = HIDDEN_TEXT,        [VEIL_TINY] = HIDDEN_TEXT,
        [VEIL_WHITE] = HIDDEN_CAMOUFLAGE,
    };
    const char *text = (const char *)rewrite->text;

    for (size_t at = 0; seek(rewrite, &at, *VEIL_OPEN); at++)
        for (enum veil veil = VEIL_NONE + 1; veil < VEIL_COUNT; veil++) {
            if (!starts_with(text + at, veil_label(veil)))
                continue;
            const char *end =
                memmem(text + at, rewrite->length - at, VEIL_CLOSE, strlen(VEIL_CLOSE));
            if (!end)
                return;
            size_t to = (size_t)(end - text);
            rewrite_put(rewrite, at, at + strlen(veil_label(veil)), NULL, 0, 0);
            rewrite_hide(rewrite, rewrite->done, to, hidings[veil]);
            rewrite_put(rewrite, to, to + strlen(VEIL_CLOSE), NULL, 0, 0);
        }
}

static void decode_nested(struct mapped_text *mapped, rewrite_pass *first)
{
    static rewrite_pass *const passes[] = {decode_backslashes, decode_percent, decode_invisible,
                                           decode_base64, decode_hex};
    bool changed = true;

    for (int round = 0; changed && round < MAX_NESTING; round++) {
        changed = first && mapped_rewrite(mapped, first);
        for (size_t i = 0; i < COUNT(passes); i++)
            changed |= mapped_rewrite(mapped, passes[i]);
    }
}

void decode_document(struct mapped_text *revealed, const void *bytes, size_t length,
                     bool parse_html)
{
    mapped_init(revealed, bytes, length);
    mapped_rewrite(revealed, decode_utf16);
    mapped_rewrite(revealed, decode_veils);
    mapped_rewrite(revealed, decode_quoted_printable);
    mapped_rewrite(revealed, decode_folded_lines);
    decode_nested(revealed, NULL);
    /* Entities come after the markup, where "&lt;!--" is text that a person does see. */
    bool changed = parse_html && mapped_rewrite(revealed, decode_html);
    if (mapped_rewrite(revealed, decode_entities) || changed)
        decode_nested(revealed, decode_entities);
    mapped_rewrite(revealed, decode_link_comments);
    mapped_rewrite(revealed, decode_terminal);
    mapped_rewrite(revealed, decode_latin1);
}
