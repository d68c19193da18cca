/* Between JSON and PostgreSQL's values. */
#pragma once

#include <libpq-fe.h>

#include "proto/buf.h"
#include "proto/fault.h"

/* As PQsendQueryPrepared() takes them. */
struct parameters {
    int count;
    char **values;
    int *lengths, *formats;
};

/* `described` says what types the prepared statement takes. The fault's code is EINVAL. */
int parameters_read(struct parameters *parameters, const char *json, const PGresult *described,
                    struct fault *fault);
void parameters_free(struct parameters *parameters);

/* Appends the one row of `result` as a line. */
void row_add(struct buf *out, const PGresult *result, const struct list *names);
