/* A request to a model and its reply, which a line "---" divides. In any pieces they must give the
 * same parts, and a request that is repeated must give none. The first line says how to take the
 * rest: the words "gemini", "gzip" and "zstd", and by its length the pieces. */
#include <sys/param.h>

#include "broker/workers/conversation/calls.h"
#include "broker/workers/conversation/seen.h"
#include "broker/workers/conversation/turns.h"
#include "proto/wire.h"
#include "tests/fuzz/fuzz.h"

#define STEP(name) PORTERO__OVERHEARD__STEP__##name

static struct buf told = {.limit = SIZE_MAX};
static size_t new_in_request;
static bool has_problem;

static void collect(const Portero__FromConversation *message)
{
    require(!message->part != !message->ended);
    require(wire_pack(&told, &message->base));
    if (message->ended) {
        new_in_request = message->ended->n_request;
        has_problem = message->ended->problem;
    }
}

static void hear(struct turns *turns, Portero__Overheard heard, Portero__Overheard__Step step)
{
    heard.step = step;
    turns_take(turns, &heard);
}

static void hear_body(struct turns *turns, Portero__Overheard heard, Portero__Overheard__Step step,
                      const uint8_t *data, size_t size, size_t piece)
{
    for (size_t at = 0; at < size; at += piece) {
        heard.body = (ProtobufCBinaryData){MIN(piece, size - at), (uint8_t *)data + at};
        hear(turns, heard, step);
    }
}

static struct buf pass_turn(const char *how, const uint8_t *data, size_t size, size_t piece)
{
    static struct turns turns = {.tell = collect, .keep = true};
    const uint8_t *divide = memmem(data, size, "\n---\n", 5);
    size_t request = divide ? (size_t)(divide - data) : size, reply = divide ? request + 5 : size;
    Portero__Overheard heard = PORTERO__OVERHEARD__INIT;

    turns.rules = turns.rules ? turns.rules : leak_rules_new(-1);
    heard.turn = 1;
    heard.status = 200;
    heard.path = (char *)how;
    heard.api = strstr(how, "gemini") ? "gemini" : "chat";
    heard.encoding = strstr(how, "gzip") ? "gzip" : strstr(how, "zstd") ? "zstd" : "";
    hear(&turns, heard, STEP(BEGIN));
    hear_body(&turns, heard, STEP(REQUEST), data, request, piece);
    hear(&turns, heard, STEP(REQUEST_END));
    hear(&turns, heard, STEP(REPLY_BEGIN));
    hear_body(&turns, heard, STEP(REPLY), data + reply, size - reply, piece);
    hear(&turns, heard, STEP(END));
    require(LIST_EMPTY(&turns.open));

    struct buf all = told;
    told = BUF(SIZE_MAX);
    return all;
}

static void forget(void)
{
    seen_clear();
    calls_clear();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *how = take_first_line(&data, &size);

    forget();
    AUTO_BUF struct buf whole = pass_turn(how, data, size, size + 1);
    forget();
    AUTO_BUF struct buf pieces = pass_turn(how, data, size, strlen(how) + 1);
    /* How much of a corrupt body comes out depends on the pieces. */
    require(same_bytes(&whole, &pieces) || (has_problem && strchr(how, 'z')));
    AUTO_BUF UNUSED struct buf again = pass_turn(how, data, size, size + 1);
    require(!new_in_request || has_problem);
    return 0;
}
