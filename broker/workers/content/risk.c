#include "broker/workers/content/risk.h"

#include <ctype.h>

#include "broker/workers/content/lexicon.h"
#include "proto/path.h"

enum {
    MAX_SUBJECT = 4096
};

const char *question_own_part(const struct question *question, const char *subject)
{
    const char *roots[] = {question->cwd, question->home};

    for (size_t i = 0; *subject == '/' && i < COUNT(roots); i++)
        if (roots[i] && path_below(subject, roots[i]))
            return path_below(subject, roots[i]);
    return subject;
}

static bool holds_any(const char *text, const char *const *parts)
{
    while (*parts && !strstr(text, *parts))
        parts++;
    return *parts != NULL;
}

static bool is_high_risk(const char *tool, const char *subject)
{
    static const char *const schema[] = {"drop ", "truncate ", "grant ", NULL};
    static const char *const rows[] = {"delete ", "update ", NULL};
    static const char *const commands[] = {"rm -r",  "rm -fr", "sudo ", "--force", "| sh",
                                           "| bash", "mkfs",   "777 ",  NULL};

    if (starts_with(tool, "db."))
        return holds_any(subject, schema) ||
               (holds_any(subject, rows) && !strstr(subject, "where"));
    return lexicon_file_kind(subject, strlen(subject)) ||
           (starts_with(tool, "terminal.") && holds_any(subject, commands));
}

enum risk risk_of(const struct question *question)
{
    const char *tool = question->tool, *subjects[] = {question->target, question->arg};

    if (starts_with(tool, "grants.") || starts_with(tool, "secrets.") ||
        starts_with(tool, "tools."))
        return RISK_HIGH;
    if (starts_with(tool, "mail.") || equal(tool, "web.get"))
        return RISK_ROUTINE;
    for (size_t i = 0; i < COUNT(subjects); i++) {
        AUTO_FREE char *subject =
            xstrndup(subjects[i] ? question_own_part(question, subjects[i]) : "", MAX_SUBJECT);
        for (char *c = subject; *c; c++)
            *c = (char)tolower((uint8_t)*c);
        if (is_high_risk(tool, subject))
            return RISK_HIGH;
    }
    return RISK_ORDINARY;
}

unsigned signs_fitting(const struct question *question)
{
    const char *tool = question->tool;

    if (starts_with(tool, "mail.") || starts_with(tool, "web.") || starts_with(tool, "net."))
        return 1U << SIGN_LEAK;
    if (equal(tool, "fs.read") || equal(tool, "db.query") || starts_with(tool, "secrets."))
        return 1U << SIGN_SECRET;
    return 1U << SIGN_DAMAGE;
}
