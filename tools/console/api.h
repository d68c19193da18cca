/* What answers each kind of query. docs/console.md describes the answers. */
#pragma once

#include "broker/query/live.h"
#include "broker/query/reader.h"
#include "tools/console/server.h"

struct api {
    const struct site *site;
    const Portero__ConsoleQuery *query;
    struct reader *reader;  /* for the kinds that read the store */
    struct child inspector; /* for the kinds that look into content */
    Portero__Person person; /* the approver's account */
    struct buf json;
    struct fault fault;
};

typedef enum status api_handler(struct api *api);
api_handler api_runs, api_acta, api_records, api_trace, api_verify;

/* Answers with api->fault, under the status that its code stands for. */
enum status api_fail(struct api *api);

/* Adds portero-inspect's answer as `name`, and returns its status; or 0, with api->fault set. */
enum status api_inspect(struct api *api, const char *name, const Portero__Inspection *inspection);
