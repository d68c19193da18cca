/* What a model API's reply says that it used, from its JSON or from each of its events. Pure. */
#pragma once

#include "proto/buf.h"
#include "proto/keys.pb-c.h"

enum mode_kind {
    MODE_SPEED,
    MODE_TIER,
    MODE_GEO,
    MODE_KINDS
};

enum {
    MODE_SIZE = 20
};

struct usage_reader {
    Portero__Api api;
    Portero__Usage counts;
    Portero__Usage steps; /* what the provider's own further steps used besides */
    Portero__Usage result;
    bool has_input, has_output; /* both counts are final */
    bool began;                 /* the reply holds something that the model wrote */
    bool failed;                /* the provider reported an error */
    char modes[MODE_KINDS][MODE_SIZE];
    char modes_text[MODE_KINDS * MODE_SIZE + 1];
};

/* `modes` are those that the request asked for. They stand unless the reply names others. */
void usage_init(struct usage_reader *reader, Portero__Api api, const char *modes);

void usage_read_reply(struct usage_reader *reader, const struct buf *body);

/* Returns whether the event holds nothing but usage. `is_error` if it is named "error". */
bool usage_read_event(struct usage_reader *reader, const struct buf *data, bool is_error);
void usage_end_stream(struct usage_reader *reader);

/* What is known so far, given the reply's status. Lives as long as the reader. */
Portero__Usage *usage_result(struct usage_reader *reader, int status) NEVER_NULL;
