#include "broker/secrets/check.h"

#include "broker/secrets/ledger.h"
#include "broker/secrets/stored.h"
#include "broker/shared/leak.h"
#include "broker/shared/marks.h"

/* Marks can be whole and yet of other secrets, as after a partial restore. */
static bool is_marked(int state, const struct locked *value)
{
    struct leak_rules *rules = leak_rules_new(marks_open(state, false));
    AUTO_LOCKED struct locked copy = locked_copy(value->data, value->length);
    bool found = leak_mask(rules, copy.data, copy.length, false) > 0;

    leak_rules_free(rules);
    return found || value->length < FORM_MIN_LENGTH;
}

static int check_one(int state, const char *name, struct fault *fault)
{
    AUTO_SECRET struct secret secret = {0};

    if (secret_load(state, name, &secret, fault) < 0)
        return fault->code == ENOENT ? 0 : -1;
    struct ledger *ledger = ledger_open(state, name, clock_wall_ns(), false, fault);
    if (!ledger)
        return -1;
    ledger_close(ledger);
    return is_marked(state, &secret.value) ? 0 : fail(fault, MARKS_PROBLEM "; " REPAIR_ADVICE);
}

int secrets_check(int state, struct fault *fault)
{
    AUTO_LIST struct list names = {0};

    if (secret_names(state, &names, fault) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (check_one(state, names.items[i], fault) < 0)
            return -1;
    return secret_check_marks(state, fault);
}
