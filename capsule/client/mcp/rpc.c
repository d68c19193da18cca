/* Lines and JSON-RPC messages. The peer may be anyone's program, so a line has a limit. */
#include "capsule/client/mcp/rpc.h"

#include "capsule/client/client.h"
#include "proto/text.h"

bool lines_fill(struct lines *lines, int fd)
{
    buf_consume(&lines->unread, lines->start);
    lines->searched -= lines->start;
    lines->start = 0;

    uint8_t *room = buf_reserve(&lines->unread, CLIENT_CHUNK);
    if (!room)
        die("out of memory");
    ssize_t got = client_read(fd, room, CLIENT_CHUNK);
    if (got > 0)
        buf_commit(&lines->unread, (size_t)got);
    else if (lines->unread.length || lines->skipping)
        buf_add_byte(&lines->unread, '\n');
    return got > 0;
}

enum line lines_next(struct lines *lines, const char **line, size_t *length)
{
    const char *text = buf_text(&lines->unread);
    const char *end = memchr(text + lines->searched, '\n', lines->unread.length - lines->searched);

    if (!end) {
        lines->searched = lines->unread.length;
        if (lines->searched - lines->start > RPC_MAX_LINE)
            lines->skipping = true;
        if (lines->skipping)
            lines->start = lines->searched;
        return LINE_NONE;
    }
    *line = text + lines->start;
    *length = (size_t)(end - *line);
    lines->start = lines->searched = (size_t)(end - text) + 1;

    bool too_long = lines->skipping || *length > RPC_MAX_LINE;
    lines->skipping = false;
    return too_long ? LINE_TOO_LONG : LINE_READY;
}

static void add_as_utf8(struct buf *out, const uint8_t *bytes, size_t length)
{
    uint32_t character;

    for (size_t at = 0, size; at < length; at += size ? size : 1) {
        if ((size = utf8_decode(bytes + at, length - at, &character)))
            buf_add(out, bytes + at, size);
        else
            buf_add_text(out, "\xef\xbf\xbd");
    }
}

/* True for an escape from \uD800 to \uDFFF whose second digit is one of `digits`. */
static bool is_surrogate(const char *at, const char *digits)
{
    return starts_with(at, "\\u") && (at[2] == 'd' || at[2] == 'D') && at[3] &&
           strchr(digits, at[3]) && at[4] && at[5];
}

static void replace_lone_surrogates(char *text)
{
    static const char high[] = "89abAB", low[] = "cdefCDEF";

    for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2) {
        if (is_surrogate(at, high) && is_surrogate(at + 6, low))
            at += 6;
        else if (is_surrogate(at, high) || is_surrogate(at, low))
            memcpy(at + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
    }
}

json_t *rpc_parse_strictly(const char *text, size_t length, json_error_t *error)
{
    AUTO_BUF struct buf wrapped = BUF(SIZE_MAX);

    numbers_wrap(&wrapped, length ? text : "", length);
    if (wrapped.failed)
        die("out of memory");
    return json_loadb(buf_text(&wrapped), wrapped.length,
                      JSON_ALLOW_NUL | JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, error);
}

json_t *rpc_parse(const char *text, size_t length)
{
    AUTO_BUF struct buf mended = BUF(4 * (size_t)RPC_MAX_LINE);
    json_t *value = rpc_parse_strictly(text, length, NULL);

    if (value || length == 0)
        return value;
    size_t mark = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    add_as_utf8(&mended, (const uint8_t *)text + mark, length - mark);
    if (mended.failed || !mended.length)
        return NULL;
    replace_lone_surrogates((char *)mended.data);
    return rpc_parse_strictly(buf_text(&mended), mended.length, NULL);
}

char *rpc_dump(const json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags | JSON_ENCODE_ANY);

    if (!text)
        die("out of memory");
    numbers_unwrap(text);
    return text;
}

void rpc_add_line(struct buf *out, const json_t *message)
{
    AUTO_FREE char *text = rpc_dump(message, JSON_COMPACT);

    buf_add_text(out, text);
    buf_add_byte(out, '\n');
}

json_t *rpc_text(const void *bytes, size_t length)
{
    AUTO_BUF struct buf text = BUF(3 * length);

    add_as_utf8(&text, bytes, length);
    return json_stringn_nocheck(buf_text(&text), text.length);
}

const char *rpc_string(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

const char *rpc_member(const json_t *object, const char *key)
{
    const char *text = rpc_string(json_object_get(object, key));
    return text ? text : "";
}

json_t *rpc_result(json_t *id, json_t *result)
{
    return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", id, "result", result);
}

json_t *rpc_error(json_t *id, int code, const char *message)
{
    return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", rpc_text(message, strlen(message)));
}

json_t *rpc_implementation(void)
{
    return json_pack("{ss ss}", "name", "portero", "version", PORTERO_VERSION);
}
