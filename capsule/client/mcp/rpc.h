/* MCP's JSON-RPC, a message a line, as both `portero mcp` and the bridge speak it. All of this runs
 * inside a capsule and enforces nothing. */
#pragma once

#include "capsule/client/mcp/number.h"

#define MCP_STATELESS "2026-07-28"
#define MCP_LATEST_HANDSHAKE "2025-11-25"
#define MCP_META "io.modelcontextprotocol/"

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

enum {
    RPC_MAX_LINE = 16 * 1024 * 1024,

    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_SUCH_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_UNSUPPORTED_VERSION = -32022,
};

/* Lines from a descriptor. Start with LINES. */
struct lines {
    struct buf unread;
    size_t start, searched;
    bool skipping; /* the rest of a line that is too long */
};
#define LINES ((struct lines){.unread = BUF(RPC_MAX_LINE + MIB)})

enum line {
    LINE_NONE,
    LINE_READY,
    LINE_TOO_LONG,
};

/* One read(), once lines_next() has nothing left. False at the end, which also ends a last line. */
bool lines_fill(struct lines *lines, int fd);
/* The line has no line feed, and stays valid until the next lines_fill(). */
enum line lines_next(struct lines *lines, const char **line, size_t *length);

/* NULL if it is not JSON. Numbers keep their spelling, as number.h describes. */
json_t *rpc_parse_strictly(const char *text, size_t length, json_error_t *error);
/* Also takes what JavaScript may write and Jansson would refuse: half a surrogate pair, a byte
 * order mark. */
json_t *rpc_parse(const char *text, size_t length);
/* json_dumps(), for what those two made. */
char *rpc_dump(const json_t *value, size_t flags) NEVER_NULL;
void rpc_add_line(struct buf *out, const json_t *message);

json_t *rpc_text(const void *bytes, size_t length); /* what is not UTF-8 becomes U+FFFD */
const char *rpc_string(const json_t *value);        /* NULL unless it is a string without a NUL */
const char *rpc_member(const json_t *object, const char *key); /* the same, but "" for NULL */

/* `id` is borrowed, and `result` taken. */
json_t *rpc_result(json_t *id, json_t *result);
json_t *rpc_error(json_t *id, int code, const char *message);
json_t *rpc_implementation(void);
