/* A file of rules for programs. Each rule that is accepted has the words that its reader takes. */
#include "broker/launcher/programs/rules.h"
#include "tests/fuzz/fuzz.h"

static const char *lookup(const char *name, void *context UNUSED)
{
    return *name == 'X' ? NULL : "/a[b]";
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf text = BUF(RULES_MAX_SIZE);
    struct program_rules rules = {0};
    struct fault fault;

    buf_add(&text, data, size);
    bool accepted = rules_parse(&rules, "a.conf", &text, &fault) == 0;
    require(accepted ? rules.items[0].keyword == RULE_SECTION : starts_with(fault.text, "a.conf"));
    for (const struct rule *rule = rules.items; accepted && rule < rules.items + rules.count;
         rule++) {
        bool is_pair = rule->keyword == RULE_REPLACE || rule->keyword == RULE_LINK ||
                       rule->keyword == RULE_SET || rule->keyword == RULE_DEFAULT;
        require(rule->keyword == RULE_SECTION ||
                (is_pair ? rule->words.count == 2 : rule->words.count));
        for (size_t i = 0; i < rule->words.count; i++)
            free(rule_expand(rule->words.items[i], size % 2, lookup, NULL));
    }
    rules_free(&rules);
    return 0;
}
