/* Repeats, outside the broker, the checks that broker/mediate makes after decide().
 * tests/e2e/grant/test_agreement.py holds the two together. */
#include "tools/grant/predict.h"

#include <stdarg.h>
#include <stdio.h>

#include "broker/launcher/grant/build.h"
#include "broker/shared/mail_fields.h"

void request_parse_line(struct request *request, const char *tool, const char *line,
                        const char *cwd, const char *home)
{
    AUTO_LIST struct list args = {0};
    enum tool_id id = tool_from_name(tool);
    enum target target = tool_table[id].target;
    const char *rest = line;

    if (target == TARGET_COMMAND || target == TARGET_AGENT) {
        for (; *(rest += strspn(rest, " ")); rest += strcspn(rest, " "))
            list_take(&args, xstrndup(rest, strcspn(rest, " ")));
    } else if (id == TOOL_WEB_REQUEST && line[strcspn(line, " :")] == ':') {
        list_add(&args, "POST");
        list_add(&args, line);
    } else if (id == TOOL_WEB_REQUEST || target == TARGET_DATABASE) {
        rest += strcspn(line, " ");
        list_take(&args, xstrndup(line, (size_t)(rest - line)));
        list_add(&args, rest + strspn(rest, " "));
    } else {
        list_add(&args, line);
        if (target == TARGET_RECIPIENTS)
            list_add(&args, "");
    }
    request_parse(request, tool, args.items, args.count, cwd, home);
    free(request->arg);
    request->arg = xstrdup(line);
}

void predict_refuse(struct decision *decision, Outcome outcome, const char *advice,
                    const char *rule, ...)
{
    va_list arguments;

    *decision = (struct decision){.outcome = outcome};
    snprintf(decision->advice, sizeof(decision->advice), "%s", advice);
    va_start(arguments, rule);
    vsnprintf(decision->rule, sizeof(decision->rule), rule, arguments);
    va_end(arguments);
}

static void check_mail(const struct request *request, struct decision *decision)
{
    Portero__Mail fields = PORTERO__MAIL__INIT;

    fields.from = decision->entry->from ? decision->entry->from : "portero@localhost";
    fields.to = request->recipients.items;
    fields.n_to = request->recipients.count;
    fields.subject = request->args.items[1];
    const char *problem = mail_fields_problem(&fields);
    if (problem)
        predict_refuse(decision, OUTCOME_INVALID, problem, "%s: the message's form", request->tool);
}

static void check_leaks(const struct leak_rules *rules, const struct request *request,
                        struct decision *decision)
{
    struct leak leak;

    for (size_t i = 0; i <= request->args.count; i++) {
        const char *text = i < request->args.count ? request->args.items[i] : request->target;
        if (!leak_find(rules, text, strlen(text), 0, &leak))
            continue;
        predict_refuse(decision, OUTCOME_FORBIDDEN,
                       "Keys may not leave a capsule: take it out. To log in with one, store it "
                       "with `portero secret set` and name it as the entry's \"secret\".",
                       "leak: %s in %s", leak.what,
                       request->recipients.count ? "the mail's headers"
                       : decision->database      ? "the statement"
                                                 : "the URL");
        return;
    }
}

void predict(const struct grant *grant, const struct run_state *state,
             const struct leak_rules *rules, const struct request *request,
             struct decision *decision)
{
    enum target target = tool_table[request->id].target;

    decide(grant, state, request, decision);
    if (!outcome_refuses(decision->outcome) && target == TARGET_RECIPIENTS)
        check_mail(request, decision);
    if (!outcome_refuses(decision->outcome) &&
        (target == TARGET_URL || target == TARGET_ADDRESS || target == TARGET_RECIPIENTS ||
         (decision->database && decision->database->url)))
        check_leaks(rules, request, decision);
}

void run_state_free(struct run_state *state)
{
    for (size_t i = 0; i < state->addition_count; i++) {
        grant_entry_free(state->additions[i]);
        free(state->additions[i]);
    }
    free(state->additions);
    list_free(&state->revoked);
    *state = (struct run_state){0};
}
