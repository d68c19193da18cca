/* A run's conversations with models, as turns: what was new in each request, the reply, and the
 * attempts that came of each tool call. Every text in it may have been chosen by an agent. */
#pragma once

#include "broker/query/reader.h"

struct turn_part {
    const Portero__Turn__Part *part;
    bool is_reply;
    const uint64_t *attempts; /* of a tool call, by seq */
    size_t attempt_count;
};

struct turn {
    uint64_t seq;    /* of the request to the model */
    int64_t time_ns; /* when the reply ended */
    const char *run, *api, *model, *problem;
    bool is_private;
    const struct turn_part *parts; /* the request's, then the reply's */
    size_t part_count;
};

/* The turn is valid during the call alone. Returning false ends the reading. */
typedef bool turn_visit(void *context, const struct turn *turn);

/* In the order of the requests. */
int conversation_read(struct reader *reader, const char *run, turn_visit *visit, void *context,
                      struct fault *fault);

/* The turn with this seq, if there is one, without its attempts. */
int turn_read(struct reader *reader, uint64_t seq, turn_visit *visit, void *context,
              struct fault *fault);

/* Appends a part's text. False if it was not kept, was erased, or does not match its hash. */
bool part_text(struct reader *reader, const Portero__Turn__Part *part, struct buf *out);

/* One value, as `portero conversation --json` prints it. */
void turn_json(struct buf *out, const char *name, const struct turn *turn, struct reader *reader);
