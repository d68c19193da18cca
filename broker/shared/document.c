/* Loads and writes JSON documents. Trusts nothing in the text. */
#include "broker/shared/document.h"

#include <ctype.h>

#include "proto/text.h"

enum {
    LINE_WIDTH = 96
};

/* Jansson refuses lone surrogates, so a byte crosses it as a NUL and two hexadecimal digits. */
static const char byte_marker[] = "\\u0000";

struct scanner {
    const char *text, *at, *end, *origin;
    struct buf out;
    struct fault *fault;
};

static int scanner_fail(const struct scanner *scanner, const char *problem)
{
    size_t line = 1, column = 1;

    for (const char *at = scanner->text; at < scanner->at; at++, column++)
        if (*at == '\n')
            line++, column = 0;
    return fail(scanner->fault, "%s:%zu:%zu: %s", scanner->origin, line, column, problem);
}

static bool scanner_sees(const struct scanner *scanner, const char *text)
{
    size_t length = strlen(text);
    return (size_t)(scanner->end - scanner->at) >= length &&
           strncasecmp(scanner->at, text, length) == 0;
}

static void scanner_copy(struct scanner *scanner, size_t count)
{
    size_t left = (size_t)(scanner->end - scanner->at);

    buf_add(&scanner->out, scanner->at, count < left ? count : left);
    scanner->at += count < left ? count : left;
}

static int scan_string(struct scanner *scanner)
{
    scanner_copy(scanner, 1);
    while (scanner->at < scanner->end && *scanner->at != '"' && *scanner->at != '\n') {
        const char *at = scanner->at;
        bool surrogate = *at == '\\' && scanner->end - at >= 6 && scanner_sees(scanner, "\\ud");
        if (*at != '\\') {
            scanner_copy(scanner, 1);
        } else if (scanner_sees(scanner, byte_marker)) {
            return scanner_fail(scanner, "a string cannot hold \\u0000");
        } else if (surrogate && strchr("89abAB", at[3])) {
            scanner_copy(scanner, 6);
            scanner_copy(scanner, scanner_sees(scanner, "\\ud") ? 6 : 0);
        } else if (surrogate && strchr("cC", at[3]) && at[4] >= '8' && isxdigit((uint8_t)at[4]) &&
                   isxdigit((uint8_t)at[5])) {
            buf_add_text(&scanner->out, byte_marker);
            scanner->at += 4;
        } else {
            scanner_copy(scanner, 2);
        }
    }
    scanner_copy(scanner, 1);
    return 0;
}

/* A comment becomes blanks, so that lines and columns stay as they were. */
static int scan_comment(struct scanner *scanner)
{
    bool block = scanner->at[1] == '*';
    const char *body = scanner->at + 2;
    const char *end = memmem(body, (size_t)(scanner->end - body), block ? "*/" : "\n", 1 + block);

    if (!end && block)
        return scanner_fail(scanner, "this comment never ends; close it with */");
    for (end = end ? end + 1 + block : scanner->end; scanner->at < end; scanner->at++)
        buf_add_byte(&scanner->out, *scanner->at == '\n' ? '\n' : ' ');
    return 0;
}

/* Prepares the text for Jansson, and names the slips that it would only call a syntax error. */
static int scan(struct scanner *scanner)
{
    const char *comma = NULL;
    int depth = 0;

    while (scanner->at < scanner->end) {
        char byte = *scanner->at;
        if (byte == '/' && (scanner_sees(scanner, "//") || scanner_sees(scanner, "/*"))) {
            if (scan_comment(scanner) < 0)
                return -1;
            continue;
        }
        if (comma && (byte == ']' || byte == '}')) {
            scanner->at = comma;
            return scanner_fail(scanner, "JSON allows no trailing comma; remove this one");
        }
        if (!isspace((uint8_t)byte))
            comma = byte == ',' ? scanner->at : NULL;
        depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
        if (depth > DOCUMENT_MAX_DEPTH)
            return scanner_fail(scanner, "nested more than 32 levels deep");
        if (byte == '`')
            return scanner_fail(scanner, "this looks like Markdown; remove the lines with ```");
        if (byte == '#')
            return scanner_fail(scanner, "a comment starts with //, not with #");
        if (byte == '\'' || (byte == '\xe2' && scanner_sees(scanner, "\u201c")))
            return scanner_fail(scanner, "JSON takes straight double quotes (\") only");
        if (byte == '\xc2' && scanner_sees(scanner, "\u00a0"))
            return scanner_fail(scanner, "this is a no-break space; type a plain space");
        if (byte != '"')
            scanner_copy(scanner, 1);
        else if (scan_string(scanner) < 0)
            return -1;
    }
    return scanner->out.failed ? fail(scanner->fault, "%s: out of memory", scanner->origin) : 0;
}

static void restore_string(json_t *string)
{
    const char *in = json_string_value(string), *end = in + json_string_length(string);
    if (in + strlen(in) == end)
        return;

    AUTO_FREE char *bytes = xcalloc(json_string_length(string), 1);
    for (char *out = bytes; in < end; in += *in ? 1 : 3)
        *out++ = (char)(*in ? *in : strtol((char[]){in[1], in[2], '\0'}, NULL, 16));
    if (json_string_set_nocheck(string, bytes) < 0)
        die("out of memory");
}

static void restore_bytes(json_t *value)
{
    const char *key;
    size_t index;
    json_t *child;

    if (json_is_string(value))
        restore_string(value);
    json_array_foreach (value, index, child)
        restore_bytes(child);
    json_object_foreach (value, key, child)
        restore_bytes(child);
}

static const char *syntax_fix(const json_error_t *error)
{
    switch (json_error_code(error)) {
    case json_error_duplicate_key:
        return "a key may appear only once, so merge the two";
    case json_error_invalid_utf8:
        return "save the file as UTF-8";
    case json_error_premature_end_of_input:
        return "the file ends early, so a closing bracket or quote is missing";
    default:
        return strstr(error->text, "escape") ? "write a backslash as \\\\"
                                             : "look for a missing comma, quote or bracket";
    }
}

static int check_encoding(const char *text, size_t length, const char *origin, struct fault *fault)
{
    if (length >= 2 && (!text[0] || !text[1] || (uint8_t)text[0] >= 0xfe))
        return fail(fault, "%s: this is UTF-16 or UTF-32, not UTF-8; save it as UTF-8", origin);
    if (length && memchr(text, '\0', length))
        return fail(fault, "%s: this is not text: it holds a NUL byte", origin);
    return 0;
}

json_t *document_load(const void *text, size_t length, const char *origin, struct fault *fault)
{
    const char *start = length ? text : "";
    struct scanner scanner = {start, start, start + length, origin, BUF(2 * length + 1), fault};
    json_error_t error;

    if (scanner_sees(&scanner, "\ufeff"))
        scanner.text = scanner.at += strlen("\ufeff");
    int status = check_encoding(start, length, origin, fault) < 0 ? -1 : scan(&scanner);
    AUTO_BUF struct buf plain = scanner.out;
    if (status < 0)
        return NULL;
    if (strspn(buf_text(&plain), " \t\r\n") == plain.length) {
        fault_set(fault, 0, "%s: the file is empty; it must hold a JSON object", origin);
        return NULL;
    }
    AUTO_DOCUMENT json_t *root =
        json_loadb(buf_text(&plain), plain.length,
                   JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
    if (!root)
        fault_set(fault, 0, "%s:%d:%d: not valid JSON: %s; %s", origin, error.line, error.column,
                  error.text, syntax_fix(&error));
    else if (!json_is_object(root))
        fault_set(fault, 0, "%s:1:1: the file must hold a JSON object, in { }", origin);
    if (!json_is_object(root))
        return NULL;
    restore_bytes(root);
    return take_pointer(&root);
}

static void dump(struct buf *out, json_t *value, int indent);

/* An indent of -1 means compact, and -2 one line with spaces. */
static void dump_members(struct buf *out, json_t *value, int indent)
{
    bool is_object = json_is_object(value);
    size_t count = is_object ? json_object_size(value) : json_array_size(value);
    void *member = json_object_iter(value);

    buf_add_byte(out, is_object ? '{' : '[');
    for (size_t i = 0; i < count; i++, member = json_object_iter_next(value, member)) {
        buf_add_text(out, i == 0 ? "" : indent == -2 ? ", " : ",");
        if (indent >= 0)
            buf_format(out, "\n%*s", indent + 2, "");
        if (is_object) {
            text_json(out, json_object_iter_key(member), strlen(json_object_iter_key(member)));
            buf_add_text(out, indent == -1 ? ":" : ": ");
        }
        dump(out, is_object ? json_object_iter_value(member) : json_array_get(value, i),
             indent < 0 ? indent : indent + 2);
    }
    if (indent >= 0 && count)
        buf_format(out, "\n%*s", indent, "");
    buf_add_byte(out, is_object ? '}' : ']');
}

static void dump(struct buf *out, json_t *value, int indent)
{
    size_t start = out->length;

    if (json_is_string(value)) {
        text_json(out, json_string_value(value), json_string_length(value));
    } else if (json_is_integer(value)) {
        buf_format(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    } else if (json_is_real(value)) {
        buf_format(out, "%.17g", json_real_value(value));
    } else if (!json_is_object(value) && !json_is_array(value)) {
        buf_add_text(out, json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
    } else {
        dump_members(out, value, indent > 0 ? -2 : indent);
        if (indent > 0 && out->length - start + (size_t)indent > LINE_WIDTH) {
            buf_truncate(out, start);
            dump_members(out, value, indent);
        }
    }
}

char *document_dump(const json_t *value, bool for_people)
{
    AUTO_BUF struct buf out = BUF(256 * MIB);

    dump(&out, (json_t *)value, for_people ? 0 : -1);
    if (out.failed)
        die("out of memory");
    return xstrdup(buf_text(&out));
}

json_t *document_made(json_t *value)
{
    if (!value)
        die("out of memory");
    return value;
}

json_t *document_string(const char *bytes)
{
    return document_made(json_string_nocheck(bytes));
}

void document_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new_nocheck(object, key, value) < 0)
        die("out of memory");
}

void document_append(json_t *object, const char *key, json_t *value)
{
    if (!json_object_get(object, key))
        document_set(object, key, json_array());
    if (json_array_append_new(json_object_get(object, key), value) < 0)
        die("out of memory");
}
