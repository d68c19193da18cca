/* A query's parameters: the filters of `portero log`, and those that only the API has. */
#pragma once

#include "broker/query/filter.h"
#include "tools/console/api.h"

struct parameters {
    struct query query;
    uint64_t candidate, step, steps, days;
    const char *older_than; /* a run */
    bool live, fates, folded;
};

void parameters_free(struct parameters *parameters);
#define AUTO_PARAMETERS __attribute__((cleanup(parameters_free)))

/* `names` are those that this path takes, each between spaces. False after an error's answer. */
bool parameters_read(struct api *api, const char *names, struct parameters *parameters);
