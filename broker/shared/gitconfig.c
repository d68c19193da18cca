#include "broker/shared/gitconfig.h"

#include <ctype.h>
#include <fnmatch.h>

#include "proto/path.h"

struct parser {
    const struct gitconfig_reader *reader;
    const char *at;
    struct buf section, subsection;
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
    if (*parser->at == '"')
        for (parser->at++; *parser->at && !strchr("\"\n", *parser->at); parser->at++)
            buf_add_byte(
                &parser->subsection,
                (uint8_t)(*parser->at == '\\' && parser->at[1] ? *++parser->at : *parser->at));
    parser->at += strspn(parser->at, "\"]");
}

static void read_value(struct parser *parser, struct buf *out)
{
    const char *at = parser->at + strspn(parser->at, " \t");
    size_t solid = 0; /* the length without trailing blanks */

    for (bool quoted = false; *at && *at != '\n' && (quoted || !strchr("#;", *at)); at++) {
        char next = *at;
        if (next == '\\' && at[1]) {
            at += at[1] == '\r' && at[2] == '\n' ? 2 : 1;
            if (*at != '\n')
                buf_add_byte(out, *at == 'n' ? '\n' : *at == 't' ? '\t' : (uint8_t)*at);
        } else if (next == '"') {
            quoted = !quoted;
        } else {
            buf_add_byte(out, (uint8_t)next);
        }
        if (quoted || !isspace((uint8_t)next))
            solid = out->length;
    }
    buf_truncate(out, solid);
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

    buf_format(&key, "%s.", buf_text(&parser->section));
    read_name(parser, &key);
    if (*parser->at != '=')
        return;
    parser->at++;
    read_value(parser, &value);

    if (equal(buf_text(&key), "include.path") ||
        (equal(buf_text(&key), "includeif.path") && condition_holds(parser))) {
        AUTO_FREE char *folder = path_parent(reader->path);
        AUTO_FREE char *included = path_absolute(buf_text(&value), folder, reader->home);
        reader->on_value("include.path", included, reader->context);
    } else {
        reader->on_value(buf_text(&key), buf_text(&value), reader->context);
    }
}

void gitconfig_parse(const struct gitconfig_reader *reader, const char *text)
{
    struct parser parser = {reader, NULL, BUF(KIB), BUF(4 * KIB)};

    parser.at = text + (starts_with(text, "\xef\xbb\xbf") ? 3 : 0);
    while (*(parser.at += strspn(parser.at, " \t\r\n"))) {
        if (*parser.at == '[') {
            read_section(&parser);
            continue;
        }
        if (isalpha((uint8_t)*parser.at))
            read_setting(&parser);
        parser.at += strcspn(parser.at, "\n");
    }
    buf_free(&parser.section);
    buf_free(&parser.subsection);
}
