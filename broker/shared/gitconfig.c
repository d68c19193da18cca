#include "broker/shared/gitconfig.h"

#include <ctype.h>
#include <fnmatch.h>

#include "proto/path.h"

struct parser {
    const struct gitconfig_reader *reader;
    const char *at;
    struct buf section, subsection;
    bool malformed;
};

static void read_name(struct parser *parser, struct buf *out)
{
    while (isalnum((uint8_t)*parser->at) || *parser->at == '-' || *parser->at == '.')
        buf_add_byte(out, (uint8_t)tolower((uint8_t)*parser->at++));
    parser->at += strspn(parser->at, " \t");
}

static void read_section(struct parser *parser)
{
    buf_truncate(&parser->section, 0);
    buf_truncate(&parser->subsection, 0);
    parser->at++;
    read_name(parser, &parser->section);
    if (*parser->at == '"') {
        for (parser->at++; *parser->at && !strchr("\"\n", *parser->at); parser->at++) {
            parser->at += *parser->at == '\\' && parser->at[1] && parser->at[1] != '\n';
            buf_add_byte(&parser->subsection, (uint8_t)*parser->at);
        }
        parser->malformed |= *parser->at != '"' || !parser->subsection.length;
        parser->at += *parser->at == '"';
    }
    parser->malformed |= *parser->at != ']' || parser->section.failed || parser->subsection.failed;
    parser->at += *parser->at == ']';
}

static uint8_t unescaped(char letter)
{
    return letter == 'n' ? '\n' : letter == 't' ? '\t' : letter == 'b' ? '\b' : (uint8_t)letter;
}

static void read_value(struct parser *parser, struct buf *out)
{
    const char *at = parser->at + strspn(parser->at, " \t");
    size_t solid = 0; /* the length without trailing blanks */
    bool quoted = false;

    for (; *at && *at != '\n' && (quoted || !strchr("#;", *at)); at++) {
        char next = *at;
        bool is_blank = !quoted && strchr(" \t\r", next); /* git's blanks, not isspace()'s */
        if (next == '\\' && at[1]) {
            at += at[1] == '\r' && at[2] == '\n' ? 2 : 1;
            parser->malformed |= !strchr("\n\"\\ntb", *at);
            if (*at != '\n')
                buf_add_byte(out, unescaped(*at));
        } else if (next == '"') {
            quoted = !quoted;
        } else if (!is_blank || out->length) {
            buf_add_byte(out, (uint8_t)next);
        }
        if (!is_blank)
            solid = out->length;
    }
    buf_truncate(out, solid);
    parser->malformed |= quoted || out->failed;
    parser->at = at;
}

static bool condition_holds(const struct parser *parser)
{
    const struct gitconfig_reader *reader = parser->reader;
    const char *condition = buf_text(&parser->subsection);
    bool folded = starts_with(condition, "gitdir/i:");

    if (!reader->git_folder)
        return true;
    if (!folded && !starts_with(condition, "gitdir:"))
        return false;
    AUTO_FREE char *start = path_absolute(strchr(condition, ':') + 1, "*", reader->home);
    AUTO_FREE char *pattern = xformat("%s%s", start, ends_with(start, "/") ? "*" : "");
    return fnmatch(pattern, reader->git_folder, folded ? FNM_CASEFOLD : 0) == 0;
}

static void read_setting(struct parser *parser)
{
    const struct gitconfig_reader *reader = parser->reader;
    AUTO_BUF struct buf key = BUF(4 * KIB), value = BUF(64 * KIB);
    AUTO_FREE char *included = NULL;
    const char *start = parser->at;

    buf_format(&key, "%s.", buf_text(&parser->section));
    read_name(parser, &key);
    if (*parser->at == '=') {
        parser->at++;
        read_value(parser, &value);
    } else {
        parser->malformed |= !strchr("\r\n", *parser->at);
        buf_add_text(&value, "true");
    }
    parser->malformed |= key.failed;

    struct gitconfig_setting setting = {buf_text(&key), buf_text(&parser->subsection),
                                        buf_text(&value), start, (size_t)(parser->at - start)};
    if (equal(setting.key, "include.path") || equal(setting.key, "includeif.path")) {
        AUTO_FREE char *folder = path_parent(reader->path);
        included = path_absolute(setting.value, folder, reader->home);
        setting.value = included;
        if (equal(setting.key, "includeif.path") && condition_holds(parser))
            setting.key = "include.path";
    }
    reader->on_setting(&setting, reader->context);
}

bool gitconfig_parse(const struct gitconfig_reader *reader, const char *text)
{
    struct parser parser = {reader, NULL, BUF(KIB), BUF(4 * KIB), false};

    parser.at = text + (starts_with(text, "\xef\xbb\xbf") ? 3 : 0);
    while (*(parser.at += strspn(parser.at, " \t\r\n"))) {
        if (*parser.at == '[') {
            read_section(&parser);
            continue;
        }
        if (isalpha((uint8_t)*parser.at))
            read_setting(&parser);
        else
            parser.malformed |= !strchr("#;", *parser.at);
        parser.at += strcspn(parser.at, "\n");
    }
    buf_free(&parser.section);
    buf_free(&parser.subsection);
    return !parser.malformed;
}
