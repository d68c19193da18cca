#include "broker/workers/proxy/sent.h"

#include <sys/param.h>

void sent_add(struct sent *sent, const void *bytes, size_t length)
{
    static EVP_MD *sha256; /* looking it up costs more than hashing a small body */

    if (!length)
        return;
    sha256 = sha256 ? sha256 : EVP_MD_fetch(NULL, "SHA256", NULL);
    if ((!sent->hash &&
         (!(sent->hash = EVP_MD_CTX_new()) || !EVP_DigestInit_ex(sent->hash, sha256, NULL))) ||
        !EVP_DigestUpdate(sent->hash, bytes, length))
        die("cannot hash a request");
    sent->bytes += length;
    if (sent->start.length < sent->start.limit)
        buf_add(&sent->start, bytes, MIN(length, sent->start.limit - sent->start.length));
}

void sent_report(struct sent *sent, Portero__Progress *progress)
{
    if (!sent->hash || !EVP_DigestFinal_ex(sent->hash, sent->sha256, NULL))
        return;
    progress->sent_bytes = sent->bytes;
    progress->sent_sha256 = (ProtobufCBinaryData){sizeof(sent->sha256), sent->sha256};
    progress->sent = (ProtobufCBinaryData){sent->start.length, sent->start.data};
}

void sent_free(struct sent *sent)
{
    EVP_MD_CTX_free(sent->hash);
    buf_free(&sent->start);
    *sent = (struct sent){0};
}
