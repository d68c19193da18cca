/* Attempts as rows of a report: when, what, how it ended, and why. */
#pragma once

#include "tools/report/facts.h"
#include "tools/report/html.h"

/* Relative to the run's folder, if it lies below. */
ProtobufCBinaryData path_shown(const struct facts *facts, ProtobufCBinaryData path);

void add_when(struct buf *out, const Record *record); /* a cell */
/* `with_source` is false where the source heads the table. */
void add_why(struct buf *out, const struct facts *facts, const struct act *act, bool with_source);
void add_passage(struct buf *out, const struct facts *facts, const Portero__Trigger *trigger);

/* Puts the groups in the order of concern. */
void add_acts(struct buf *out, const struct facts *facts, struct groups *groups, bool with_source,
              const char *if_empty);
void add_topic(struct buf *out, const struct facts *facts, enum topic topic, const char *if_empty);
