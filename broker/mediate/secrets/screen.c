/* Refusing an attempt that would carry a key out, and keeping that key off the record. */
#include <ctype.h>
#include <strings.h>

#include "broker/mediate/secrets/part.h"

enum {
    HOST_ENDS_BY = 512 /* in an argument, after a method and a scheme */
};

static void mask(const struct leak_rules *rules, char *text)
{
    if (text)
        leak_mask(rules, text, strlen(text), true);
}

/* A client may have put a host in lower case, where a key that is all capitals still reads whole.
 * Words can look like one too, so this is only for a host with a digit that is refused anyway. */
static char *host_in_capitals(const struct attempt *attempt)
{
    const struct request *request = &attempt->request;
    const char *host = request->id == TOOL_NET_CONNECT ? request->arg : request->url.host;
    bool is_suspect =
        host && attempt_is_refused(attempt) && strcspn(host, "0123456789") < strcspn(host, ":");
    char *capitals = xstrndup(is_suspect ? host : "", HOST_ENDS_BY);

    for (char *at = capitals; *at; at++)
        *at = (char)toupper((uint8_t)*at);
    return capitals;
}

/* Masks the keys that `source` holds, in whichever case the attempt repeats them. */
static void mask_repeats(const struct leak_rules *rules, struct request *request,
                         struct decision *refusal, const char *source)
{
    char *texts[] = {request->arg, request->target, refusal->rule, refusal->advice};
    struct leak leak;

    for (size_t from = 0; leak_find(rules, source, strlen(source), from, &leak);
         from = leak.offset + leak.length) {
        AUTO_FREE char *key = xstrndup(source + leak.offset, leak.length);

        for (size_t i = 0; i < COUNT(texts); i++)
            for (char *at = texts[i]; at && (at = strcasestr(at, key)); at += leak.length)
                memset(at + leak.shown, '*', leak.length - leak.shown);
    }
}

static void mask_attempt(const struct leak_rules *rules, struct attempt *attempt)
{
    struct request *request = &attempt->request;
    struct decision refusal = *attempt->decision;
    AUTO_FREE char *capitals = host_in_capitals(attempt);
    AUTO_FREE char *start = xstrndup(request->arg, HOST_ENDS_BY);

    mask(rules, request->arg);
    mask(rules, request->target);
    mask(rules, request->invalid);
    mask(rules, request->url.path);
    mask(rules, request->url.query);
    for (size_t i = 0; i < request->args.count; i++)
        mask(rules, request->args.items[i]);
    mask(rules, refusal.rule);
    mask(rules, refusal.advice);
    mask_repeats(rules, request, &refusal, start);
    mask_repeats(rules, request, &refusal, capitals);
    attempt_refuse(attempt, refusal.outcome, refusal.rule, refusal.advice);
}

static char *find_in_arguments(const struct leak_rules *rules, const struct attempt *attempt)
{
    const struct request *request = &attempt->request;
    enum target target = tool_table[request->id].target;
    const char *place = target == TARGET_RECIPIENTS ? "the mail's headers"
                        : target == TARGET_DATABASE ? "the statement"
                                                    : "the URL";
    struct leak leak;

    for (size_t i = 0; i < request->args.count + 2; i++) {
        const char *text = i == 0   ? request->arg
                           : i == 1 ? request->target
                                    : request->args.items[i - 2];
        if (text && leak_find(rules, text, strlen(text), 0, &leak))
            return xformat("leak: %s in %s", leak.what, place);
    }
    AUTO_FREE char *capitals = host_in_capitals(attempt);
    return leak_find(rules, capitals, strlen(capitals), 0, &leak)
               ? xformat("leak: %s in the host's name", leak.what)
               : NULL;
}

static char *find_in_findings(const Portero__Findings *findings,
                              const Portero__Credential *credential)
{
    for (size_t i = 0; findings && i < findings->n_leaks; i++) {
        const Portero__Findings__Leak *leak = findings->leaks[i];
        if (*leak->origin)
            return xformat("leak: %.96s in the body, from %.256s", leak->what, leak->origin);
        if (!*leak->header)
            return xformat("leak: %.96s in the body", leak->what);
        if (!credential || !(leak->stripped || strcasecmp(leak->header, credential->header) == 0))
            return xformat("leak: %.96s in the header %.64s", leak->what, leak->header);
    }
    return NULL;
}

bool screen_may_refuse(const struct attempt *attempt, const Portero__Findings *findings)
{
    AUTO_FREE char *rule = find_in_arguments(secrets_rules(), attempt);

    return rule || (findings && findings->n_leaks);
}

bool screen_attempt(struct attempt *attempt, const Portero__Findings *findings,
                    const Portero__Credential *credential)
{
    const struct leak_rules *rules = secrets_rules();
    AUTO_FREE char *rule = find_in_arguments(rules, attempt);

    if (!rule)
        rule = find_in_findings(findings, credential);
    if (!rule)
        return false;
    /* Another refusal stands, and must not be decided anew on the masked request. */
    if (!attempt_is_refused(attempt))
        attempt_refuse(attempt, OUTCOME_FORBIDDEN, rule,
                       "Keys may not leave a capsule: take it out, or clear the conversation that "
                       "holds it. To log in with one, store it "
                       "with `portero secret set` and name it as the entry's \"secret\".");
    mask_attempt(rules, attempt);
    return true;
}

void secrets_screen(struct attempt *attempt)
{
    if (attempt->decision->outcome == OUTCOME_NONE)
        attempt_decide(attempt);
    screen_attempt(attempt, NULL, NULL);
}
