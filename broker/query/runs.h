/* Runs, as their records and their operator sockets show them. */
#pragma once

#include "broker/query/reader.h"

enum {
    RUN_ID_LENGTH = 16
};

/* Turns an id, a unique prefix or "last" (also NULL) into an id, which the caller frees. */
char *runs_resolve(struct reader *reader, const char *name, struct fault *fault);

/* The ids of the newest `limit` runs (0 for all), of one agent unless that is NULL, newest first.
 */
int runs_find(struct reader *reader, const char *agent, uint64_t limit, struct list *ids,
              struct fault *fault);

/* Gathers ids, each once. */
struct run_finder {
    struct list *ids;
    uint64_t limit;
    void *seen; /* a search tree over `ids` */
};

bool run_finder_add(struct run_finder *finder, const char *id); /* false once it has `limit` */
record_visitor run_finder_visit;
void run_finder_end(struct run_finder *finder); /* the ids stay */

struct run_summary {
    const char *id, *agent;
    const char *state;          /* "live", "finished" or "killed" */
    const Record *start, *end;  /* either may be NULL: pruned, or not written */
    uint64_t attempts, refused; /* what its acta lists, repeats included */
    struct list sub_agents;     /* by name, the first few that made an attempt */
    struct list parents;        /* of each of those */
    const char *stage;          /* the name of its stage, or "", while that waits; else NULL */
};

/* The summary is valid during the call alone. Returning false ends the listing. */
typedef bool run_visitor(void *context, const struct run_summary *run);

/* The newest `limit` runs (0 for all), of one agent unless that is NULL, oldest first. */
int runs_list(struct reader *reader, const char *agent, uint64_t limit, run_visitor *visit,
              void *context, struct fault *fault);
int runs_describe(struct reader *reader, const char *id, run_visitor *visit, void *context,
                  struct fault *fault);

/* {"run", "agent", "state", "started", "ended", "status", "attempts", "refused", "argv", ...} */
void run_summary_json(struct buf *out, const struct run_summary *run);
