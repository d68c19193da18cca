/* The bearer token: one line in a file that only the state folder's owner can read. */
#include <fcntl.h>
#include <sodium.h>

#include "proto/io.h"
#include "proto/text.h"
#include "tools/console/server.h"

enum {
    TOKEN_MIN_LENGTH = 16,
    TOKEN_MAX_LENGTH = 1024,
};

static int token_read(int state, struct buf *token)
{
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                   "0123456789-._~+/=";

    *token = BUF(TOKEN_MAX_LENGTH);
    if (read_file(state, TOKEN_FILE, token) < 0)
        return -1;
    while (token->length && strchr(" \r\n", token->data[token->length - 1]))
        buf_truncate(token, token->length - 1);
    errno = EINVAL;
    if (token->length < TOKEN_MIN_LENGTH || strspn(buf_text(token), alphabet) != token->length)
        return -1;
    return 0;
}

static int token_make(int state)
{
    AUTO_BUF struct buf line = BUF(TOKEN_MAX_LENGTH);
    uint8_t random[32];

    randombytes_buf(random, sizeof(random));
    text_hex(&line, random, sizeof(random));
    sodium_memzero(random, sizeof(random));
    buf_add_byte(&line, '\n');
    return replace_file(state, TOKEN_FILE, line.data, line.length, 0600);
}

int token_ensure(int state, struct buf *token, struct fault *fault)
{
    if (faccessat(state, TOKEN_FILE, F_OK, 0) < 0 && token_make(state) < 0)
        return fail_errno(fault, "cannot write the file `token` in the state folder");
    if (token_read(state, token) == 0)
        return 0;
    if (errno != EINVAL && errno != EFBIG)
        return fail_errno(fault, "cannot read the file `token` in the state folder");
    return fail(fault,
                "the file `token` in the state folder must be one line of %d to %d letters, digits "
                "or -._~+/=; remove it to get a new one",
                TOKEN_MIN_LENGTH, TOKEN_MAX_LENGTH);
}

bool token_matches(int state, ProtobufCBinaryData offered)
{
    AUTO_BUF struct buf token = BUF(0);

    return token_read(state, &token) == 0 && offered.len == token.length &&
           sodium_memcmp(offered.data, token.data, token.length) == 0;
}
