/* Secrets as they lie in the state folder: secrets/NAME, one file each, mode 0600. */
#pragma once

#include "broker/shared/forms.h"
#include "broker/shared/url.h"
#include "proto/secret.pb-c.h"

#define SECRETS_FOLDER "secrets"
#define REPAIR_ADVICE "run `portero secret repair` (for the system broker, with --system)"
#define MARKS_PROBLEM                                                                           \
    "secret-marks in the state folder is damaged or missing, so leak checks would miss stored " \
    "keys"

enum {
    SECRET_FORMAT = 1,
    SECRET_ID_SIZE = 16,
    SECRET_SUM_SIZE = 16,
    SECRET_MAX_NAME = 64,
    SECRET_MAX_FILE = 256 * 1024,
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

/* Fails if secrets are stored and the marks, by which leak checks know them, cannot be read. */
int secret_check_marks(int state, struct fault *fault);

/* Over the value and the packed settings, less their last field, which holds the result. */
void secret_checksum(const uint8_t *settings, size_t size, const struct locked *value,
                     uint8_t *sum);
