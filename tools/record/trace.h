/* What the parts of `portero trace` share. */
#pragma once

#include "tools/record/reads.h"

struct trace {
    struct reader *reader;
    Record *attempt; /* with what was worked out later, and the result that tells what left */
    bool json;
    struct buf out;
    struct fault fault;
};

/* trace_text.c. All of it is escaped, and an empty text leaves its line out. */
void trace_line(struct trace *trace, const char *label, ProtobufCBinaryData text);
void trace_format(struct trace *trace, const char *label, const char *format, ...) PRINTF(3, 4);
void trace_hash(struct trace *trace, const char *label, ProtobufCBinaryData hash);
void trace_quote(struct trace *trace, const uint8_t *bytes, size_t length);
void trace_trigger(struct trace *trace, const char *heading, const Portero__Trigger *trigger,
                   uint64_t read_at);

/* trace_chain.c. Each adds a section, or members of the JSON object. */
int trace_tool_call(struct trace *trace);
int trace_chain(struct trace *trace);
int trace_unexamined(struct trace *trace);
