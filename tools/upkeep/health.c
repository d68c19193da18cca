/* portero health */
#include "broker/query/health.h"

#include "proto/json.h"
#include "tools/record/common.h"

enum {
    MAX_PATIENCE_S = 3600
};

static const char help[] =
    "Usage: portero health [--json] [--timeout SECONDS]\n"
    "Says whether the system broker can serve: it answers, its store opens, and that is not full.\n"
    "Exits with 0 if so, and otherwise with 1. Anyone may ask. For your own state folder, see\n"
    "`portero doctor`.\n\n"
    "  --json              one object: `status` (ok, down, silent, refusing or full) and `error`\n"
    "  --timeout SECONDS   how long to wait for it; 5 by default\n"
    "  --system            changes nothing, as it is always the system broker that is asked\n";

int command_health(int argc, char **argv)
{
    AUTO_BUF struct buf out = BUF(64 * KIB);
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "json timeout= system", help);
    uint64_t seconds = flag_number(&arguments, "timeout");
    if (seconds > MAX_PATIENCE_S)
        misused(&arguments, "--timeout takes up to %d seconds", MAX_PATIENCE_S);
    enum health health =
        health_check((seconds ? (int64_t)seconds : HEALTH_PATIENCE_S) * 1000, &fault);

    if (flag(&arguments, "json")) {
        json_begin_object(&out, NULL);
        json_add_text(&out, "status", health_name(health));
        if (health != HEALTH_OK)
            json_add_text(&out, "error", fault.text);
        json_end_object(&out);
    } else {
        buf_format(&out, "%s: ", health_name(health));
        add_escaped(&out,
                    wire_bytes(health == HEALTH_OK ? "the system broker answers" : fault.text));
    }
    buf_add_byte(&out, '\n');
    emit(&out);
    return health != HEALTH_OK;
}
