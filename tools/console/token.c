#include "tools/console/token.h"

#include <fcntl.h>
#include <sodium.h>

#include "proto/format.h"
#include "proto/io.h"
#include "proto/places.h"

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
    return buf_add_byte(&line, '\n') ? replace_file(state, TOKEN_FILE, line.data, line.length, 0600)
                                     : -1;
}

int token_load(int state, struct buf *token, struct fault *fault)
{
    if (token_read(state, token) == 0)
        return 0;
    int error = errno;
    AUTO_FREE char *problem =
        error == EINVAL || error == EFBIG
            ? xformat("must be one line of %d to %d letters, digits or -._~+/=", TOKEN_MIN_LENGTH,
                      TOKEN_MAX_LENGTH)
            : xformat("cannot be read (%s)", strerror(error));
    fault_set(fault, 0, "the file `token` in the state folder %s; remove it to get a new one",
              problem);
    fault->code = error;
    return -1;
}

int token_ensure(int state, struct buf *token, struct fault *fault)
{
    if (faccessat(state, TOKEN_FILE, F_OK, 0) < 0 && errno == ENOENT && token_make(state) < 0)
        return fail(fault, "cannot write the file `token` in the state folder: %s%s",
                    strerror(errno), place_advice(errno));
    return token_load(state, token, fault);
}

bool token_matches(int state, ProtobufCBinaryData offered)
{
    AUTO_BUF struct buf token = BUF(0);

    return token_read(state, &token) == 0 && offered.len == token.length &&
           sodium_memcmp(offered.data, token.data, token.length) == 0;
}
