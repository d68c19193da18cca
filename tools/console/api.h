/* What answers each kind of query. docs/console.md describes the answers. */
#pragma once

#include "broker/query/fate.h"
#include "broker/query/live.h"
#include "tools/console/server.h"

struct api {
    const struct site *site;
    const Portero__ConsoleQuery *query;
    struct reader *reader;  /* for the kinds that read the store */
    struct child inspector; /* for the kinds that look into content */
    int changes;            /* for those about changes: a socket to portero-changes */
    Portero__Person person; /* the approver's account */
    struct buf json;
    bool is_download; /* `json` holds a report instead */
    struct fault fault;
};

typedef enum status api_handler(struct api *api);
api_handler api_runs, api_acta, api_conversation, api_report;         /* api_runs.c */
api_handler api_status, api_records, api_trace, api_fate, api_verify; /* api_store.c */
api_handler api_spend, api_spend_days, api_refusals, api_metrics;     /* api_totals.c */

/* Answers with api->fault, under the status that its code stands for. */
enum status api_fail(struct api *api);
enum status api_no_run(struct api *api); /* the same after runs_resolve() */

/* Why this query's token may not see or write changes here, or NULL if it may. */
const char *api_bar_to_changes(const struct site *site);

/* Finds them, and adds the object "fates", by seq. */
int api_add_fates(struct api *api, struct fates *fates);

/* Adds portero-inspect's answer as `name`, and returns its status; or 0, with api->fault set. */
enum status api_inspect(struct api *api, const char *name, const Portero__Inspection *inspection);
