/* Reads a model's reply, whole or as a stream of events. A part goes to the sink as soon as it is
 * complete, since an agent may run a tool while the rest still arrives. Trusts nothing in it. */
#pragma once

#include "broker/workers/conversation/parts.h"
#include "proto/buf.h"

/* A part that arrives in pieces. */
struct draft {
    json_int_t choice, index;
    json_t *block;      /* as the stream announced it */
    const char *member; /* of the block, which `text` is to become */
    struct buf text;
};

/* Starts zeroed but for the sinks and `input`. */
struct reply {
    struct part_sink sink;
    struct part_sink pieces; /* of a text, which a client may repeat as messages of their own */
    struct buf input;        /* the caller adds to it, and then calls reply_advance() */
    const char *problem;

    enum {
        FORM_UNKNOWN,
        FORM_WHOLE,
        FORM_EVENTS,
    } form;
    size_t scanned;   /* of `input`: no line ends before this */
    struct buf event; /* its data so far */
    struct draft *drafts;
    size_t draft_count;
    bool had_events, had_items;
};

void reply_advance(struct reply *reply);
void reply_end(struct reply *reply); /* passes on what is unfinished, and frees */
