/* Secrets as they lie in the state folder: secrets/NAME, one file each, mode 0600. */
#pragma once

#include "broker/secrets/names.h"
#include "broker/shared/forms.h"
#include "broker/shared/url.h"
#include "proto/secret.pb-c.h"

enum {
    SECRET_FORMAT = 1,
    SECRET_ID_SIZE = 16,
    SECRET_SUM_SIZE = 16,
    SECRET_MAX_FILE = 256 * 1024,
};

struct secret {
    Portero__Secret *settings;
    struct locked value; /* empty if a command gives it */
};

/* How the files of secrets and ledgers are opened: as by openat() and place_open_folder(). Only the
 * keyring, which can open nothing itself, replaces them. */
extern struct secret_files {
    int (*open)(int state, const char *path, int flags);
    int (*open_folder)(int state, const char *name, struct fault *fault);
} secret_files;

/* NULL if it can be sent in a header, else what is wrong with it. */
const char *secret_value_problem(const uint8_t *value, size_t length);

/* `state` is the open state folder. The fault's code is ENOENT if there is no such secret. */
int secret_load(int state, const char *name, struct secret *secret, struct fault *fault);
void secret_free(struct secret *secret);
#define AUTO_SECRET __attribute__((cleanup(secret_free)))

/* Whether the secret may go to this host and port. */
bool secret_covers(const Portero__Secret *settings, const struct url *url, bool for_login);

/* Over the value and the packed settings, less their last field, which holds the result. */
void secret_checksum(const uint8_t *settings, size_t size, const struct locked *value,
                     uint8_t *sum);
