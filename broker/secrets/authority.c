#include "broker/secrets/authority.h"

#include <sodium.h>

#include "proto/io.h"
#include "proto/places.h"

#define AUTHORITY_FILE "proxy-ca.pem"

/* PEM readers pass over text before the first block. */
static char *checksum_line(const char *pem)
{
    uint8_t hash[crypto_hash_sha256_BYTES];
    char hex[2 * sizeof(hash) + 1];

    crypto_hash_sha256(hash, (const uint8_t *)pem, strlen(pem));
    return xformat("sha256 %s\n", sodium_bin2hex(hex, sizeof(hex), hash, sizeof(hash)));
}

/* A file from before the checksum can only be held to its form. */
static bool is_whole(const struct buf *file)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=- \n";
    const char *text = buf_text(file), *pem = strstr(text, CERTIFICATE_BEGIN);

    if (!pem || !strstr(pem, CERTIFICATE_END) || strspn(text, alphabet) != file->length)
        return false;
    AUTO_FREE char *line = checksum_line(pem);
    return pem == text ? strstr(pem, "-----END PRIVATE KEY-----") != NULL : starts_with(text, line);
}

int authority_read(int state, const char *state_path, struct buf *pem, struct fault *fault)
{
    int error = read_file(state, AUTHORITY_FILE, pem) < 0 ? errno : 0;

    if (!error && is_whole(pem))
        return 0;
    buf_free(pem);
    fault_set(fault, 0, "%s/" AUTHORITY_FILE " is %s; remove it, and a new one is made", state_path,
              error ? "unreadable" : "damaged");
    fault->code = error;
    return -1;
}

int authority_write(int state, const char *state_path, const char *pem, struct fault *fault)
{
    AUTO_FREE char *draft = xformat("." AUTHORITY_FILE ".%08x", randombytes_random());
    AUTO_FREE char *line = checksum_line(pem);
    AUTO_BUF struct buf file = BUF(64 * KIB);

    bool stored = buf_format(&file, "%s%s", line, pem) &&
                  replace_file(state, draft, file.data, file.length, 0600) == 0 &&
                  (linkat(state, draft, state, AUTHORITY_FILE, 0) == 0 || errno == EEXIST);
    int error = errno;
    unlinkat(state, draft, 0);
    return stored ? 0
                  : fail(fault, "cannot write %s/" AUTHORITY_FILE ": %s%s", state_path,
                         strerror(error), place_advice(error));
}
