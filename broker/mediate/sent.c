#include "broker/mediate/sent.h"

#include <sys/param.h>

#define MAX_KEPT_BY_RUN (1024 * MIB)

bool keep_blob(ProtobufCBinaryData content, struct blob *blob)
{
    static size_t total;

    if (total + content.len > MAX_KEPT_BY_RUN || journal_is_congested())
        return false;
    total += content.len;
    *blob = blob_of(content.data, content.len);
    journal_blob(blob);
    return true;
}

void sent_result(const struct attempt *attempt, Portero__Result result, ProtobufCBinaryData body)
{
    const struct run *run = attempt->run;
    AUTO_FREE uint8_t *masked = NULL;
    struct blob whole, kept;

    if (body.len && !result.sent_bytes) {
        whole = blob_of(body.data, body.len);
        result.sent_bytes = body.len;
        result.sent_sha256 = (ProtobufCBinaryData){SHA256_SIZE, whole.sha256};
    }
    if (body.len && run->grant->keep & KEEP_REQUESTS && !run->state->private_read) {
        masked = memcpy(xcalloc(body.len, 1), body.data, body.len);
        services.mask(masked, body.len, true);
        if (keep_blob((ProtobufCBinaryData){MIN(body.len, MAX_KEPT_BODY), masked}, &kept))
            result.kept_sha256 = (ProtobufCBinaryData){SHA256_SIZE, kept.sha256};
        else if (!*result.note)
            result.note = "too much to keep";
    }
    attempt_result(attempt, &result);
}
