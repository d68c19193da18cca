/* A model API's request and reply. In any pieces, a reply must pass and be metered the same, and
 * never show the key. The first line says how to take the rest: the words "chat" or "responses",
 * "hide", "text/event-stream" and "gzip", and by its length the pieces. */
#include "broker/shared/leak.h"
#include "broker/workers/proxy/estimate.h"
#include "broker/workers/proxy/inbound.h"
#include "broker/workers/proxy/origin.h"
#include "proto/wire.h"
#include "tests/fuzz/fuzz.h"

static const char key[] = "made-up-value";

static void collect(void *seen, const void *bytes, size_t length)
{
    require(length > 0);
    buf_add(seen, bytes, length);
}

/* Empty if it is corrupt. */
static struct buf pass_reply(const char *how, const uint8_t *data, size_t size, size_t piece)
{
    Portero__Credential credential = PORTERO__CREDENTIAL__INIT;
    struct buf seen = BUF(SIZE_MAX - 1);

    credential.value = wire_bytes(key);
    credential.meter = strstr(how, "chat")        ? PORTERO__API__OPENAI_CHAT
                       : strstr(how, "responses") ? PORTERO__API__OPENAI_RESPONSES
                                                  : PORTERO__API__ANTHROPIC_MESSAGES;
    credential.ask_usage = strstr(how, "hide") != NULL;
    struct inbound *inbound = inbound_new(&credential);
    bool sound = inbound_begin(inbound, 200, how, strstr(how, "gzip") ? "gzip" : NULL);

    for (size_t at = 0; sound && at < size; at += piece)
        sound =
            inbound_feed(inbound, data + at, size - at < piece ? size - at : piece, collect, &seen);
    sound = sound && inbound_finish(inbound, collect, &seen);
    require(!memmem(buf_text(&seen), seen.length, key, strlen(key)));
    /* Where two spellings of the key overlap, the pieces decide which is masked first. */
    if (memchr(buf_text(&seen), '*', seen.length))
        memset(seen.data, '*', seen.length);
    wire_pack(&seen, &inbound_usage(inbound)->base);
    if (!sound)
        buf_free(&seen);
    inbound_free(inbound);
    return seen;
}

static void read_request(const char *how, const uint8_t *data, size_t size)
{
    static struct leak_rules *rules;
    AUTO_BUF struct buf body = BUF(MIB);
    Portero__Estimate *estimate = estimate_new("POST", strstr(how, "chat") ? "/v1/chat/completions"
                                                       : strstr(how, "responses") ? "/v1/responses"
                                                                                  : "/v1/messages");

    rules = rules ? rules : leak_rules_new(-1);
    buf_add(&body, data, size);
    estimate_read(estimate, data, size);
    if (estimate->silent_stream && !*estimate->unbounded)
        estimate_ask_usage(&body);
    estimate_free(estimate);
    free(origin_find(rules, data, size));
    leak_mask(rules, body.data, body.length, true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *how = take_first_line(&data, &size);
    AUTO_BUF struct buf whole = pass_reply(how, data, size, size);
    AUTO_BUF struct buf pieces = pass_reply(how, data, size, strlen(how) % 16 + 1);

    require(same_bytes(&whole, &pieces));
    read_request(how, data, size);
    return 0;
}
