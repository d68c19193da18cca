/* Secrets as they lie in the state folder: secrets/NAME, one file each, mode 0600. */
#pragma once

#include "broker/shared/forms.h"
#include "broker/shared/url.h"
#include "proto/secret.pb-c.h"

#define SECRETS_FOLDER "secrets"

enum {
    SECRET_FORMAT = 1,
    SECRET_ID_SIZE = 16,
    SECRET_MAX_NAME = 64,
};

struct secret {
    Portero__Secret *settings;
    struct locked value; /* empty if a command gives it */
};

bool secret_name_valid(const char *name);

/* NULL if it can be sent in a header, else what is wrong with it. */
const char *secret_value_problem(const uint8_t *value, size_t length);

/* `state` is the open state folder. The fault's code is ENOENT if there is no such secret. */
int secret_load(int state, const char *name, struct secret *secret, struct fault *fault);
void secret_free(struct secret *secret);
#define AUTO_SECRET __attribute__((cleanup(secret_free)))

int secret_names(int state, struct list *names, struct fault *fault); /* sorted */

/* Whether the secret may go to this host and port. */
bool secret_covers(const Portero__Secret *settings, const struct url *url, bool for_mail);

/* Both also renew the marks. secret_save() fills in `v`, `id` and `time_ns`. */
int secret_save(int state, const char *name, const Portero__Secret *settings,
                const struct locked *value, struct fault *fault);
int secret_remove(int state, const char *name, struct fault *fault);
