/* Starts the content worker when it is first needed, gives it each snapshot once, replaces it when
 * it fails, and checks what it answers. It parses hostile bytes, so it is not believed. */
#include <sys/socket.h>
#include <sys/time.h>

#include "broker/shared/examination.h"
#include "broker/workers/sources/sources.h"
#include "proto/text.h"

enum {
    SILENCE_MS = 8000, /* on one order; then the worker is taken to be stuck */
    MAX_WORKERS = 16,  /* in a run */
    MAX_ANSWER = 64 * 1024,
    MAX_SIGNS = 32,
    MAX_WORD = 32,
};

static struct {
    int socket;
    uint8_t generation; /* how many workers were started */
    uint64_t *forgotten;
    size_t forgotten_count;
} self = {.socket = -1};

bool content_runs(void)
{
    return self.socket >= 0;
}

static bool is_fed(const struct snapshot *snapshot)
{
    return content_runs() && snapshot->fed_to == self.generation;
}

bool content_has(const struct snapshot *snapshot)
{
    return is_fed(snapshot) || snapshot->failures > 1;
}

void content_forget(const struct snapshot *snapshot)
{
    if (is_fed(snapshot))
        *APPEND(self.forgotten, self.forgotten_count) = snapshot->id;
    if (!snapshot->is_examined && snapshot->voice <= VOICE(RESULT))
        causes_count_lost();
}

static bool start(void)
{
    struct timeval patience = {.tv_sec = SILENCE_MS / 1000};

    if (content_runs() || self.generation == MAX_WORKERS)
        return content_runs();
    int socket = link_start_content_worker();
    self.generation++;
    self.forgotten_count = 0;
    /* It could also stall in the middle of a message. */
    if (socket >= 0 &&
        (setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
         setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0))
        close_fd(&socket);
    self.socket = socket;
    return content_runs();
}

static Portero__ContentAnswer *exchange(Portero__ContentOrder *order)
{
    Portero__ContentAnswer *answer = NULL;

    order->forget = self.forgotten;
    order->n_forget = self.forgotten_count;
    int sent = wire_send(self.socket, &order->base, NULL, 0);
    free(take_pointer(&self.forgotten));
    self.forgotten_count = 0;
    if (sent == 0 && link_wait(self.socket, clock_steady_ms() + SILENCE_MS))
        answer = wire_receive(self.socket, &portero__content_answer__descriptor, MAX_ANSWER, NULL);
    if (!answer)
        close_fd(&self.socket);
    return answer;
}

static bool is_word(const char *text)
{
    return *text && strlen(text) <= MAX_WORD &&
           !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789- ")];
}

/* One that a worker ends over is next sent without its markup parsed, and then not at all. */
bool content_feed(uint64_t id)
{
    Portero__ContentOrder order = PORTERO__CONTENT_ORDER__INIT;
    Portero__ContentOrder__Add add = PORTERO__CONTENT_ORDER__ADD__INIT;
    AUTO_BUF struct buf bytes = BUF(SIZE_MAX);

    if (!start())
        return false;
    struct snapshot *snapshot = spool_find(id);
    if (!snapshot || !spool_read(snapshot, &bytes))
        return true;
    /* A secret may have been stored since, and an excerpt may hold too little of a key to tell. */
    mask(bytes.data, bytes.length, !snapshot->is_packed);
    add.id = id;
    add.name = snapshot->name;
    add.media_type = snapshot->media_type;
    add.content = (ProtobufCBinaryData){bytes.length, bytes.data};
    add.unparsed = snapshot->failures > 0;
    add.voice = snapshot->voice;
    add.time_ns = snapshot->time_ns;
    order.add = &add;
    snapshot->fed_to = self.generation;

    AUTO_MESSAGE Portero__ContentAnswer *answer = exchange(&order);
    if (!(snapshot = spool_find(id)))
        return answer;
    if (!answer) {
        if (++snapshot->failures > 1)
            causes_note_unexamined(id, examination_name(NOT_EXAMINED_DAMAGED));
        return false;
    }
    if (!snapshot->is_examined && is_word(answer->unexamined))
        causes_note_unexamined(id, answer->unexamined);
    snapshot->is_examined = true;
    return true;
}

static bool is_sound(const Portero__ContentOrder__Ask *ask,
                     const Portero__ContentAnswer__Finding *finding, bool is_origin)
{
    const struct snapshot *snapshot = spool_find(finding->id);
    size_t excerpt_length = strlen(finding->excerpt);

    if (!snapshot || (!is_origin && snapshot->voice >= VOICE(USER)) ||
        (snapshot->time_ns >= ask->before_ns && snapshot->id > ask->through_id))
        return false;
    if (finding->offset > snapshot->length ||
        finding->length > snapshot->length - finding->offset ||
        finding->basis < PORTERO__TRIGGER__BASIS__MENTIONED ||
        finding->basis > PORTERO__TRIGGER__BASIS__INJECTION || finding->n_signs > MAX_SIGNS ||
        excerpt_length > MAX_EXCERPT || !utf8_valid(finding->excerpt, excerpt_length))
        return false;
    for (size_t i = 0; i < finding->n_signs; i++)
        if (!is_word(finding->signs[i]))
            return false;
    return true;
}

Portero__ContentAnswer *content_ask(const Portero__ContentOrder__Ask *ask)
{
    Portero__ContentOrder order = PORTERO__CONTENT_ORDER__INIT;
    size_t count = 0;

    order.ask = (Portero__ContentOrder__Ask *)ask;
    Portero__ContentAnswer *answer = content_runs() ? exchange(&order) : NULL;
    if (!answer)
        return NULL;
    for (size_t i = 0; i < answer->n_findings; i++) {
        if (count < MAX_FINDINGS && is_sound(ask, answer->findings[i], false))
            answer->findings[count++] = answer->findings[i];
        else
            wire_free(&answer->findings[i]);
    }
    answer->n_findings = count;
    if (answer->first && !is_sound(ask, answer->first, true))
        wire_free(&answer->first);
    if ((unsigned)answer->origin > PORTERO__TRIGGER__ORIGIN__MODEL)
        answer->origin = PORTERO__TRIGGER__ORIGIN__NO_ORIGIN;
    return answer;
}
