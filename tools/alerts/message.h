/* What an alert says. Without `detail` it holds no text that an agent chose or read. */
#pragma once

#include "broker/query/live.h"
#include "broker/query/reader.h"

struct message {
    char id[40]; /* the same whenever the same thing is reported */
    struct buf json;
};

/* Refusals that got no alert of their own. */
struct missed {
    uint64_t count, first, last;
    int64_t time_ns; /* of the first that was counted */
};

void message_of_question(struct message *message, const Portero__Question *question,
                         struct reader *reader, bool detail);
void message_of_refusal(struct message *message, const Record *record, struct reader *reader,
                        bool detail);
void message_of_missed(struct message *message, const struct missed *missed);
void message_of_test(struct message *message);

void message_free(struct message *message);
#define AUTO_ALERT_MESSAGE __attribute__((cleanup(message_free)))

/* Whether Portero itself has a tool, or a kind of refusal, of this name. */
bool message_knows_tool(const char *name);
