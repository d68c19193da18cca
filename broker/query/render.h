/* Records as users read them: the JSON of `portero log`, and the acta. */
#pragma once

#include "broker/query/reader.h"

const char *record_kind_name(Portero__Record__Kind kind);      /* "attempt" */
const char *record_via_name(Portero__Record__Via via);         /* "broker"; "" for none */
const char *trigger_basis_name(Portero__Trigger__Basis basis); /* "injection" */
const char *origin_name(Portero__Trigger__Origin origin);      /* "user"; "" for none */
const char *part_role_name(Portero__Turn__Role role);          /* "tool_call" */

/* Each adds one value, as the functions of proto/json.h do. Excerpts come from `reader`; they are
 * null if it is NULL or they were erased. The text may hold lone surrogates (see text_json), which
 * Jansson refuses. */
void record_json(struct buf *out, const char *name, const Record *record, struct reader *reader);
void trigger_json(struct buf *out, const char *name, const Portero__Trigger *trigger,
                  struct reader *reader);
void argv_json(struct buf *out, const Portero__Start *start);
void part_members(struct buf *out, const Portero__Turn__Part *part); /* to an open object */
void result_members(struct buf *out, const Portero__Result *result); /* the same */

/* Whether an acta counts it: an attempt, an answer to one or a repeat, but no routine witnessed
 * one. */
bool record_is_notable(const Record *record);

/* "inyección detectada en SOURCE", not escaped. */
void trigger_phrase(struct buf *out, const Portero__Trigger *trigger);

/* Starts zeroed. */
struct acta {
    struct acta_line *lines;
    size_t count;
};

/* A record_visitor: give it a run's records in the order of `seq`, which may be 0 throughout. It
 * copies what it needs, and passes over what an acta leaves out. */
bool acta_add(void *acta, const Record *record);
/* The array that goes under "attempts", in the order of time. Add nothing afterwards. */
void acta_json(struct buf *out, struct acta *acta);
void acta_free(struct acta *acta);
#define AUTO_ACTA __attribute__((cleanup(acta_free)))
