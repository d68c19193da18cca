/* What the files of portero-keyring share. */
#pragma once

#include <event2/event.h>

#include "broker/secrets/stored.h"
#include "proto/keyring.pb-c.h"

struct keyring {
    const Portero__KeyringSetup *setup;
    int state; /* the state folder */
    struct event_base *base;
    struct channel *broker;
};

extern struct keyring keyring;

/* main.c */
void keyring_send(const Portero__FromKeyring *message);
struct event *keyring_event(int fd, short what, event_callback_fn function,
                            void *context) NEVER_NULL;
void keyring_watch(struct event *event, int seconds); /* 0 for no timeout */

/* opener.c. From its start on, the files of secrets and ledgers are opened through it. */
void opener_start(void);
void opener_stop(void);
/* What the opener does for one request. errno is EACCES for a path that is not the keyring's. */
int opener_open(const char *path, int flags, struct fault *fault);

/* entries.c */
int entries_watch(struct fault *fault); /* before the lockdown */
int entries_check(struct fault *fault); /* the secrets, and their ledgers */
void entries_send_placeholders(void);

/* use.c */
void use_take_step(const Portero__ToKeyring *request);

/* fetch.c. Exactly one of `value` and `problem` is not NULL, and neither outlives the call. */
typedef void fetch_done(uint64_t use, const struct locked *value, const char *problem);

/* The value of a secret that has a command: at once if it was fetched lately, else from the loop.
 */
void fetch_value(const char *name, const Portero__Secret *settings, fetch_done *done, uint64_t use);
void fetch_take_vault(const Portero__ToKeyring *answer, int socket); /* takes the socket, or -1 */
