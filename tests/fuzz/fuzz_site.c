/* A site policy, then after a NUL byte a grant. A grant that the policy accepts must keep its
 * `never` and its last `deny`. */
#include "tests/fuzz/fuzz.h"
#include "tools/grant/load.h"
#include "tools/grant/site.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct grant_site site = {"/p", "/h", "/state"};
    size_t length = size ? strnlen((const char *)data, size) : 0;
    AUTO_SITE_POLICY struct site_policy policy = {0};
    struct fault fault;

    if (!length || site_policy_parse(&policy, data, length, "/account", &site, &fault) < 0 ||
        length == size)
        return 0;
    AUTO_GRANT struct grant *grant =
        grant_parse(data + length + 1, size - length - 1, "g", &site, &fault);
    if (!grant || site_policy_apply(&policy, grant, &fault) < 0)
        return 0;
    const struct grant *rules = policy.bounds.rules;
    for (size_t i = 0; i < rules->never.count; i++)
        if (!list_has(&grant->never, rules->never.items[i]))
            abort();
    if (rules->deny.count &&
        !equal(grant->deny.items[grant->deny.count - 1], rules->deny.items[rules->deny.count - 1]))
        abort();
    grant_build_guards(policy.bounds.rules);
    site_check_grant(&policy.bounds, grant, &fault);
    return 0;
}
