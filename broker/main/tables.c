/* What the core is given of the layers above it. */
#include "broker/mediate/net/net.h"
#include "broker/mediate/secrets/secrets.h"
#include "broker/observe/backup.h"
#include "broker/observe/repeats.h"
#include "broker/observe/sources.h"
#include "broker/observe/summary.h"
#include "broker/observe/witness/tracer.h"

#define HANDLER(id, name, ...) [TOOL_##id] = &(name),
const struct handler *const handlers[TOOL_COUNT] = {TOOL_TABLE(HANDLER)};

extern const struct part calls_part, secrets_part, sources_part, repeats_part, summary_part,
    witness_part, drop_part, terminal_part, mcp_part, net_part, mail_part;

const struct part *const parts[] = {
    &calls_part, &secrets_part,  &sources_part, &repeats_part, &summary_part, &witness_part,
    &drop_part,  &terminal_part, &mcp_part,     &net_part,     &mail_part,    NULL,
};

const struct services services = {
    .mask = secrets_mask,
    .open_marks = secrets_open_marks,
    .add_file = sources_add_file,
    .add_source = sources_add_bytes,
    .add_input = sources_add_input,
    .add_part = sources_add_part,
    .sync_parts = transcript_sync,
    .note_attempt = sources_note_attempt,
    .attribute = sources_attribute,
    .count_repeat = repeats_count,
    .repeat_recorded = repeats_recorded,
    .note_refusal = summary_add_refusal,
    .note_appeared = summary_add_appeared,
    .plan_listener = listeners_plan,
    .add_listener = proxy_add_listener,
    .name_at = listeners_name_at,
    .back_up = backup_file,
    .catch_up = tracer_catch_up,
    .identify = tracer_identify,
};
