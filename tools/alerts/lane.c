/* Retries count against the rate, so it bounds all that a destination gets. */
#include "tools/alerts/lane.h"

#define MINUTE_US INT64_C(60000000)

bool alert_is_due(const struct alert *alert)
{
    return alert->state == ALERT_QUEUED && clock_steady_ms() >= alert->next_try_ms;
}

static size_t free_slot(const struct lane *lane)
{
    size_t at = 0;

    while (at < lane->width && lane->slots[at].alert)
        at++;
    return at;
}

static int64_t paid_with_one_more(const struct lane *lane, int64_t now_us)
{
    return (lane->paid_until_us > now_us ? lane->paid_until_us : now_us) + MINUTE_US / lane->rate;
}

bool lane_has_room(const struct lane *lane)
{
    int64_t now_us = clock_steady_ms() * 1000;
    return free_slot(lane) < lane->width && paid_with_one_more(lane, now_us) <= now_us + MINUTE_US;
}

void lane_send(struct lane *lane, struct alert *alert, const struct message *message)
{
    struct lane_slot *slot = &lane->slots[free_slot(lane)];

    lane->paid_until_us = paid_with_one_more(lane, clock_steady_ms() * 1000);
    alert->state = ALERT_SENDING;
    alert->tries++;
    slot->alert = alert;
    memcpy(slot->id, message->id, sizeof(slot->id));
    transfer_begin(&slot->transfer, lane->destination, message);
}

static void settle(struct lane *lane, struct lane_slot *slot)
{
    const struct transfer *transfer = &slot->transfer;
    const char *shown = lane->destination->shown;
    struct alert *alert = take_pointer(&slot->alert);

    if (transfer->state == TRANSFER_TAKEN) {
        alert->state = ALERT_SENT;
        if (lane->is_failing)
            complain("%s takes alerts again", shown);
    } else if (transfer->state == TRANSFER_REFUSED || alert->tries == lane->most_tries) {
        alert->state = ALERT_GIVEN_UP;
        complain("gave up on the alert %s to %s at try %u: %s", slot->id, shown, alert->tries,
                 transfer->fault.text);
    } else {
        alert->state = ALERT_QUEUED;
        alert->next_try_ms =
            clock_steady_ms() + delivery_pause_ms(alert->tries, transfer->retry_after);
        if (!lane->is_failing)
            complain("cannot alert %s: %s; trying again", shown, transfer->fault.text);
    }
    lane->is_failing = alert->state != ALERT_SENT;
}

bool lane_collect(struct lane *lane)
{
    bool is_busy = false;

    for (struct lane_slot *slot = lane->slots; slot < lane->slots + lane->width; slot++) {
        if (slot->alert && transfer_has_ended(&slot->transfer, lane->destination))
            settle(lane, slot);
        is_busy |= slot->alert != NULL;
    }
    return is_busy;
}

void lane_stop(struct lane *lane)
{
    for (size_t i = 0; i < lane->width; i++) {
        transfer_stop(&lane->slots[i].transfer);
        lane->slots[i].alert = NULL;
    }
}
