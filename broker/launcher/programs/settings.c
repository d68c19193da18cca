#include "broker/launcher/programs/settings.h"

#include <fnmatch.h>

#include "broker/launcher/programs/lines.h"

#define BLANKS " \t\r\n"

enum {
    MAX_DEPTH = 32,
    MAX_DROPPED = 8,
    MAX_KEY = 256,
};

char *settings_without_credentials(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *out = copy;

    for (const char *scheme; (scheme = strstr(text, "://"));) {
        const char *host = scheme + strlen("://");
        out = mempcpy(out, text, (size_t)(host - text));
        /* People leave "/" and "@" in passwords, so only a path's "/@scope" is no end of one. */
        const char *end = host + strcspn(host, BLANKS), *next = strstr(host, "://");
        end = next && next < end ? next : end;
        for (const char *at = text = host; at < end; at++)
            if (*at == '@' && at[-1] != '/')
                text = at + 1;
        size_t length = (size_t)(end - text);
        if (memchr(text, '?', length) || memmem(text, length, "/t/", strlen("/t/")))
            return NULL; /* a query, or the place of conda's tokens */
    }
    stpcpy(out, text);
    return take_pointer(&copy);
}

static bool matches(const struct list *patterns, const char *key)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->items[i], key, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* A table within a line may hold keys that nobody allowed. */
static bool hides_secret(const char *text)
{
    static const char *const signs[] = {"token", "password", "secret", "auth", "key", "env"};
    const char *table = strchr(text, '{');

    for (size_t i = 0; table && i < COUNT(signs); i++)
        if (strcasestr(table, signs[i]))
            return true;
    return false;
}

/* What may be copied of a setting, or NULL. */
static char *judge(struct settings_filter *filter, const char *key, const char *text)
{
    bool reported = matches(&filter->reported, key);
    bool allowed = !reported && matches(&filter->allowed, key);
    char *kept = allowed && !hides_secret(text) ? settings_without_credentials(text) : NULL;
    bool matters = allowed ? !kept || !equal(kept, text) : reported;
    AUTO_FREE char *name = matters ? settings_without_credentials(key) : NULL;

    if (name && filter->dropped.count < MAX_DROPPED && !list_has(&filter->dropped, name))
        list_take(&filter->dropped, take_pointer(&name));
    filter->kept_count += kept != NULL;
    return kept;
}

/* Where a TOML value is at the end of a line. */
struct nesting {
    int depth;
    const char *quote; /* of an open string */
};

/* Follows one line of TOML, and cuts off its comment. */
static void scan_toml(char *at, struct nesting *nesting)
{
    static const char *const quotes[] = {"\"\"\"", "'''", "\"", "'"};

    for (; *at; at++) {
        const char *open = nesting->quote;
        if (open && *open == '"' && *at == '\\' && at[1]) {
            at++;
        } else if (open && starts_with(at, open)) {
            at += strlen(open) - 1;
            nesting->quote = NULL;
        } else if (!open && *at == '#') {
            *at = '\0';
            return;
        } else if (!open) {
            nesting->depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
            for (size_t i = 0; i < COUNT(quotes) && !nesting->quote; i++)
                if (starts_with(at, quotes[i]))
                    at += strlen(nesting->quote = quotes[i]) - 1;
        }
    }
}

static void cut_comment(char *line)
{
    for (char *at = line; *at; at++)
        if ((*at == '#' || *at == ';') && (at == line || at[-1] == ' ' || at[-1] == '\t')) {
            *at = '\0';
            return;
        }
}

/* A key or a section's name, without its blanks, quotes and brackets. */
static char *bare_name(const char *text, size_t length)
{
    char *name = xstrndup(text, length < MAX_KEY ? length : MAX_KEY), *out = name;

    for (const char *at = name; *at; at++)
        if (!strchr(BLANKS "\"'[]", *at))
            *out++ = *at;
    *out = '\0';
    return name;
}

struct lines {
    struct settings_filter *filter;
    bool is_toml, is_yaml;
    char *section, *header; /* the header is written before the first setting that is kept */
    struct buf setting;     /* its lines so far */
    size_t indent;
};

static void end_setting(struct lines *lines)
{
    const char *text = buf_text(&lines->setting);
    AUTO_FREE char *name = bare_name(text, strcspn(text, lines->is_yaml ? ":\n" : "=\n"));
    AUTO_FREE char *key = lines->section ? xformat("%s.%s", lines->section, name) : xstrdup(name);
    AUTO_FREE char *kept = *text ? judge(lines->filter, key, text) : NULL;
    AUTO_FREE char *header = kept ? take_pointer(&lines->header) : NULL;

    if (header)
        buf_format(&lines->filter->kept, "%s\n", header);
    if (kept)
        buf_add_text(&lines->filter->kept, kept);
    buf_truncate(&lines->setting, 0);
}

/* In INI and YAML a setting goes on in lines that are indented further. Those that look like a
 * setting of their own are judged as one, since npm reads them so. */
static bool continues(const struct lines *lines, const char *line, size_t indent)
{
    if (lines->is_yaml)
        return indent > 0 || *line == '-';
    return !lines->is_toml && indent > lines->indent && !strchr(line, '=');
}

static void filter_lines(struct settings_filter *filter, const char *format, char *rest)
{
    struct lines lines = {.filter = filter,
                          .is_toml = equal(format, "toml"),
                          .is_yaml = equal(format, "yaml"),
                          .setting = BUF(MIB)};
    struct nesting nesting = {0};

    for (char *line; (line = take_line(&rest));) {
        bool is_open = nesting.depth > 0 || nesting.quote;
        if (lines.is_toml)
            scan_toml(line, &nesting);
        else
            cut_comment(line);
        size_t indent = strspn(line, BLANKS);
        if (!line[indent])
            continue;
        if (!is_open && !continues(&lines, line, indent)) {
            end_setting(&lines);
            lines.indent = indent;
            if (line[indent] == '[') {
                free(lines.section);
                free(lines.header);
                lines.section = bare_name(line, strlen(line));
                lines.header =
                    xstrndup(line, strcspn(line, "]") + strspn(line + strcspn(line, "]"), "]"));
                continue;
            }
        }
        buf_format(&lines.setting, "%s\n", line);
    }
    end_setting(&lines);
    free(lines.section);
    free(lines.header);
    buf_free(&lines.setting);
}

/* The open elements. Their start tags are written once something within them is kept. */
struct elements {
    char *names[MAX_DEPTH];
    size_t depth, written;
};

static void write_start_tags(struct settings_filter *filter, struct elements *open)
{
    for (; open->written < open->depth; open->written++)
        buf_format(&filter->kept, "<%s>", open->names[open->written]);
}

static void take_text(struct settings_filter *filter, struct elements *open, const char *text)
{
    AUTO_BUF struct buf key = BUF(MIB);

    if (!text[strspn(text, BLANKS)])
        return;
    for (size_t i = 0; i < open->depth; i++)
        buf_format(&key, "%s%.*s", i ? "." : "", MAX_KEY, open->names[i]);
    AUTO_FREE char *kept = judge(filter, buf_text(&key), text);
    if (!kept)
        return;
    write_start_tags(filter, open);
    buf_add_text(&filter->kept, kept);
}

static void close_element(struct settings_filter *filter, struct elements *open)
{
    if (open->written > --open->depth)
        buf_format(&filter->kept, "</%s>\n", open->names[--open->written]);
}

/* Cuts `*rest` at `end`, and returns what came before; NULL if there is no such end. */
static char *take_until(char **rest, const char *end)
{
    char *start = *rest, *found = strstr(start, end);

    *rest = found ? found + strlen(end) : NULL;
    if (found)
        *found = '\0';
    return found ? start : NULL;
}

/* Elements and their text, without attributes. */
static void filter_xml(struct settings_filter *filter, char *rest)
{
    struct elements open = {0};

    for (char *text, *tag; rest && open.depth < MAX_DEPTH && (text = take_until(&rest, "<"));) {
        take_text(filter, &open, text);
        if (starts_with(rest, "!--")) {
            take_until(&rest, "-->");
        } else if (starts_with(rest, "![CDATA[")) {
            text = take_until(&rest, "]]>");
            AUTO_FREE char *whole = text ? xformat("<%s]]>", text) : xstrdup("");
            take_text(filter, &open, whole);
        } else if (!(tag = take_until(&rest, ">")) || strchr("?!", *tag) || ends_with(tag, "/")) {
            continue;
        } else if (*tag != '/') {
            open.names[open.depth++] = strsep(&tag, BLANKS);
            if (open.depth == 1) /* a document needs its root, even with nothing in it */
                write_start_tags(filter, &open);
        } else if (open.depth) {
            close_element(filter, &open);
        }
    }
    while (open.depth)
        close_element(filter, &open);
}

bool settings_knows_format(const char *format)
{
    return equal(format, "ini") || equal(format, "toml") || equal(format, "yaml") ||
           equal(format, "xml");
}

void settings_filter(struct settings_filter *filter, const char *format, const char *text)
{
    AUTO_FREE char *copy = xstrdup(after_byte_order_mark(text));

    filter->kept = BUF(MIB);
    if (equal(format, "xml"))
        filter_xml(filter, copy);
    else
        filter_lines(filter, format, copy);
}

void settings_filter_free(struct settings_filter *filter)
{
    list_free(&filter->allowed);
    list_free(&filter->reported);
    list_free(&filter->dropped);
    buf_free(&filter->kept);
}
