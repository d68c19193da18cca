/* Copies the bodies of a request to a model and of its reply to the conversation worker: never a
 * header, and so never a key. It holds them for a moment first, so that the work falls into the
 * wait for the model, and it drops them rather than wait for the worker. */
#pragma once

#include <event2/event.h>

#include "broker/workers/proxy/http.h"
#include "broker/workers/proxy/sent.h"

struct tap;

/* Which API a request is for, by its route alone; or NULL. */
const char *tap_api(const char *method, const char *path);

/* Takes the socket to a new worker. `on_idle` is called whenever taps_are_idle() has come true. */
void taps_connect(struct event_base *base, int socket, void (*on_idle)(void *owner), void *owner);
bool taps_are_idle(void);     /* the worker has been sent all there is */
void taps_sync(void);         /* sends all that is held, and then a SYNC */
void taps_mark_private(void); /* from now on, what a capsule sends may hold private data */

/* NULL without a worker. The tap passes the request's body on to `sent`. */
struct tap *tap_new(uint64_t turn, const struct http_message *request, const char *path,
                    struct sent *sent);
void tap_take_request(struct tap *tap, struct buf *gathered); /* all of it; leaves it empty */
void tap_add_request(struct tap *tap, const void *bytes, size_t length);

/* These do nothing with a NULL tap. */
void tap_end_request(struct tap *tap);
void tap_begin_reply(struct tap *tap, int status, const char *encoding);
void tap_add_reply(struct tap *tap, const void *bytes, size_t length);
void tap_end(struct tap *tap, const char *error); /* frees it */
size_t tap_memory(const struct tap *tap);
