/* The tries of one kind of alert: how many at once, how many a minute, and when to give up. Each
 * kind has a lane of its own, so that a flood of one cannot delay the other. */
#pragma once

#include "tools/alerts/destination.h"

enum {
    LANE_MOST_AT_ONCE = 4
};

/* Starts zeroed. It must stay in its place while it is being sent. */
struct alert {
    enum {
        ALERT_QUEUED,
        ALERT_SENDING,
        ALERT_SENT,
        ALERT_GIVEN_UP,
    } state;
    unsigned tries;
    int64_t next_try_ms;
};

struct lane {
    struct destination *destination;
    size_t width;              /* tries at once */
    unsigned rate, most_tries; /* a minute; for each alert */

    int64_t paid_until_us; /* each try moves it on, and it may run a minute ahead */
    bool is_failing;
    struct lane_slot {
        struct alert *alert; /* NULL if it is free */
        char id[sizeof(((struct message *)0)->id)];
        struct transfer transfer;
    } slots[LANE_MOST_AT_ONCE];
};

bool alert_is_due(const struct alert *alert);

bool lane_has_room(const struct lane *lane);
void lane_send(struct lane *lane, struct alert *alert, const struct message *message); /* if so */

/* Updates the alerts whose try has ended. Returns whether any is still being sent. */
bool lane_collect(struct lane *lane);

void lane_stop(struct lane *lane); /* breaks off every try */
