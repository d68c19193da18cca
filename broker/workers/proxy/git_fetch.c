#include "broker/workers/proxy/git_fetch.h"

#include <fnmatch.h>
#include <zlib.h>

#include "broker/shared/api_json.h"

#define HEX "0123456789abcdef"

enum {
    MAX_INFLATED = 8 * 1024 * 1024,
    MAX_LINE = 1024,
    MAX_WORDS = 32 * 1024, /* all that is not an object's name: less than a request's head holds */
    MAX_LFS_OBJECTS = 1000,
};

static bool is_hash(const char *text, size_t length)
{
    return (length == 40 || length == 64) && strspn(text, HEX) >= length;
}

static bool is_printable(const char *text)
{
    while ((uint8_t)*text >= ' ' && *text != 0x7f)
        text++;
    return !*text;
}

/* One line of git's protocol, versions 0 to 2. Adds what is free text to *words. */
static bool is_fetch_line(const char *line, size_t *words)
{
    static const char others[] =
        "@(command=@(ls-refs|fetch|bundle-uri)|@(agent|object-format|session-id)=*|done|peel|"
        "symrefs|unborn|thin-pack|no-progress|include-tag|ofs-delta|sideband-all|wait-for-done|"
        "deepen-relative|@(deepen|deepen-since|deepen-not|filter|ref-prefix|want-ref|"
        "packfile-uris) *)";
    const char *rest = line + strcspn(line, " ");

    if (starts_with(line, "want ") || starts_with(line, "have ") || starts_with(line, "shallow ")) {
        size_t length = strcspn(++rest, " ");
        *words += strlen(rest + length); /* the first want has the capabilities */
        return is_hash(rest, length) && is_printable(rest);
    }
    *words += strlen(line);
    return is_printable(line) && fnmatch(others, line, FNM_EXTMATCH) == 0;
}

static bool is_upload_pack(const struct buf *body)
{
    size_t words = 0;

    for (size_t at = 0; at < body->length;) {
        char digits[5] = "", line[MAX_LINE + 1] = "";
        if (body->length - at < 4 || strspn(memcpy(digits, body->data + at, 4), HEX) != 4)
            return false;
        size_t length = strtoul(digits, NULL, 16);
        at += 4;
        if (length <= 1) /* the end of a list or of a section */
            continue;
        if (length <= 4 || (length -= 4) > MAX_LINE || length > body->length - at ||
            strlen(memcpy(line, body->data + at, length)) != length)
            return false;
        if (line[length - 1] == '\n')
            line[length - 1] = '\0';
        if (!is_fetch_line(line, &words) || words > MAX_WORDS)
            return false;
        at += length;
    }
    return body->length > 0;
}

/* Git compresses all but short requests. */
static bool is_compressed_upload_pack(const struct buf *body)
{
    AUTO_BUF struct buf text = BUF(MAX_INFLATED + 64 * KIB);
    z_stream stream = {.next_in = body->data, .avail_in = (uInt)body->length};
    int status = inflateInit2(&stream, 16 + MAX_WBITS);

    /* A header with no flags has no name, comment or extra field to hide anything in. */
    if (body->length < 4 || body->data[3])
        status = Z_DATA_ERROR;
    while (status == Z_OK && (stream.next_out = buf_reserve(&text, 32 * KIB))) {
        stream.avail_out = 32 * KIB;
        status = inflate(&stream, Z_NO_FLUSH);
        buf_commit(&text, 32 * KIB - stream.avail_out);
    }
    inflateEnd(&stream);
    return status == Z_STREAM_END && !stream.avail_in && is_upload_pack(&text);
}

static bool is_short_text(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && json_string_length(value) <= MAX_LINE &&
           strlen(text) == json_string_length(value);
}

static bool is_lfs_object(json_t *object)
{
    const char *oid = NULL;
    json_int_t size;

    return json_unpack(object, "{s:s,s:I!}", "oid", &oid, "size", &size) == 0 &&
           is_short_text(json_object_get(object, "oid")) && is_hash(oid, strlen(oid));
}

/* No other member is taken: a server may read "Operation" as it does "operation". */
static bool is_lfs_download(const struct buf *body)
{
    json_t *root = api_parse(buf_text(body), body->length, JSON_REJECT_DUPLICATES);
    json_t *operation, *objects = NULL, *transfers = NULL, *ref = NULL, *hash = NULL;
    bool is_one =
        json_unpack(root, "{s:o,s:o,s?o,s?o,s?o!}", "operation", &operation, "objects", &objects,
                    "transfers", &transfers, "ref", &ref, "hash_algo", &hash) == 0 &&
        is_short_text(operation) && equal(json_string_value(operation), "download") &&
        json_is_array(objects) && json_array_size(objects) <= MAX_LFS_OBJECTS &&
        (!hash || is_short_text(hash)) &&
        (!transfers || (json_is_array(transfers) && json_array_size(transfers) <= 8)) &&
        (!ref || json_is_null(ref) ||
         (json_is_object(ref) &&
          json_object_size(ref) == is_short_text(json_object_get(ref, "name"))));

    for (size_t i = 0; is_one && i < json_array_size(objects); i++)
        is_one = is_lfs_object(json_array_get(objects, i));
    for (size_t i = 0; is_one && i < json_array_size(transfers); i++)
        is_one = is_short_text(json_array_get(transfers, i));
    json_decref(root);
    return is_one;
}

bool git_fetch_is_one(const struct git_fetch *head, const struct buf *body)
{
    /* A server may cut a path short at a ";", or at an escaped "?", "#" or NUL. */
    if (!equal(head->method, "POST") || head->query || !head->type ||
        fnmatch("*@(;|%3[BbFf]|%2[35]|%0)*", head->path, FNM_EXTMATCH) == 0 ||
        (body && body->length > GIT_FETCH_MAX_BODY))
        return false;
    if (ends_with(head->path, "/info/lfs/objects/batch"))
        return fnmatch("application/vnd.git-lfs+json?(; charset=utf-8)", head->type,
                       FNM_EXTMATCH) == 0 &&
               !head->encoding && (!body || is_lfs_download(body));
    if (!ends_with(head->path, "/git-upload-pack") ||
        !equal(head->type, "application/x-git-upload-pack-request"))
        return false;
    if (head->encoding)
        return equal(head->encoding, "gzip") && (!body || is_compressed_upload_pack(body));
    return !body || is_upload_pack(body);
}
