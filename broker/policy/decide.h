/* The one decision, a pure function of grant, run state and request. */
#pragma once

#include "broker/policy/request.h"
#include "proto/outcome.h"

/* What has happened in a run that bears on decisions. All zero at a user's own start. */
struct run_state {
    const struct grant *grant; /* the agent's; may be NULL if that is the one decided on */
    bool administered; /* the grant is a profile of the system broker; only advice depends on it */
    bool private_read; /* the private mark */
    bool all_revoked;
    struct list revoked;            /* tool names */
    uint64_t records;               /* written so far */
    struct grant_entry **additions; /* each with one path or host that a person added */
    size_t addition_count;
};

struct decision {
    Outcome outcome; /* OUTCOME_PENDING: permitted only if a person agrees */
    char rule[320];
    char advice[512]; /* for a refusal: how to grant it, or why that cannot be */

    /* For what is allowed or pending: what in the grant covers it. NULL while it `widens`. */
    const struct grant_entry *entry;
    const struct scope *scope;
    const struct endpoint *endpoint;
    const struct database *database;

    bool widens;        /* pending under `ask`: agreeing adds it for the rest of the run */
    bool marks_private; /* acting on it sets the private mark */
    bool ends_at_mark;  /* decided before the private mark, for a way out that is not trusted */
    bool drop_box;      /* fs.write where nothing may be read */
    bool keyless; /* a sub-agent's web request, whose grant does not name the entry's secret */
};

/* By the grant and by each of its ancestors, whatever they say of each other. */
void decide(const struct grant *grant, const struct run_state *state, const struct request *request,
            struct decision *decision);

void decision_set_words(struct decision *decision, const char *rule, const char *advice);

enum cut {
    CUT_NOT, /* it may go on */
    CUT_REVOKED,
    CUT_PRIVATE, /* the private mark was set */
    CUT_LEFT,    /* the caller is gone; the broker's own reason */
};

/* Whether what was permitted or pending may go on, at any later moment and for every tool: while it
 * waits, while it is recorded, and while it flows. If not, the decision becomes the refusal. */
enum cut decide_continue(const struct run_state *state, const struct request *request,
                         struct decision *decision);

bool is_revoked(const struct run_state *state, const char *tool);
bool is_past_record_limit(const struct grant *grant, const struct run_state *state);

/* Adds what a request that `widens` asked for, so that it is allowed from now on. Only each
 * web.request still needs approval. */
void run_state_add(struct run_state *state, const struct request *request);

/* How a path appears to programs in the capsule, before `deny` and `protect`. What needs approval
 * or is private is never mounted; a drop box is not either. */
enum mounted {
    MOUNTED_NOT,
    MOUNTED_READ_ONLY,
    MOUNTED_WRITABLE,
};

/* It disregards `fdsOnly`, as it also says what a directory fd shows. */
enum mounted decide_mount(const struct grant *grant, const char *path);

/* Whether a hidden folder above the path keeps it from programs, though a scope names it. */
bool decide_masked(const struct grant *grant, const char *path);
