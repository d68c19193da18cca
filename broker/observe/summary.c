#include "broker/observe/summary.h"

#include "proto/path.h"

enum {
    MAX_LINES = 5
};

static const struct grant *grant;
static Portero__Summary summary = PORTERO__SUMMARY__INIT;
static bool ran_git;

static void send_masked(Portero__Note note)
{
    char **texts[] = {&note.path, &note.tool, &note.arg, &note.exe, &note.advice};
    AUTO_LIST struct list copies = {0};

    for (size_t i = 0; i < COUNT(texts); i++) {
        list_take(&copies, *texts[i] = xstrndup(*texts[i] ? *texts[i] : "", 4 * KIB));
        services.mask(*texts[i], strlen(*texts[i]), true);
    }
    run_note(&note);
}

void summary_add_refusal(const struct attempt *attempt)
{
    Portero__Note note = PORTERO__NOTE__INIT;

    note.path = attempt->request.path;
    note.tool = attempt->request.tool;
    note.arg = attempt->request.arg;
    note.exe = attempt->exe;
    note.seq = attempt_seq(attempt);
    note.outcome = attempt->decision->outcome;
    note.rule = (char *)attempt->decision->rule;
    note.advice = (char *)attempt->decision->advice;
    send_masked(note);
    summary.refused++;
}

void summary_add_path(Portero__Note__Kind kind, const char *path)
{
    Portero__Note note = PORTERO__NOTE__INIT;

    note.kind = kind;
    note.path = (char *)path;
    send_masked(note);
}

void summary_record(const char *path, const char *note)
{
    Portero__Record record = PORTERO__RECORD__INIT;
    Portero__Result result = PORTERO__RESULT__INIT;

    result.note = (char *)note;
    record.kind = PORTERO__RECORD__KIND__RESULT;
    record.tool = wire_bytes("fs.write");
    record.target = wire_bytes(path);
    record.strength = PORTERO__RECORD__STRENGTH__WATCHED;
    record.result = &result;
    journal_note(&record);
}

void summary_add_appeared(const char *path)
{
    summary_record(path, "a protected name appeared during the run");
    if (summary.appeared_count++ < MAX_LINES)
        *APPEND(summary.appeared, summary.n_appeared) = xstrdup(path);
}

bool summary_add_git(void)
{
    return !ran_git && (ran_git = true);
}

static int start(const struct run *run, struct fault *fault UNUSED)
{
    grant = run->grant;
    summary.home_name = grant->home_name ? grant->home_name : "";
    return 0;
}

static void report(Portero__Ended *ended)
{
    ended->summary = &summary;
    if (!ran_git)
        return;
    summary.git_saw = xstrdup(grant->site.cwd);
    while (!equal(summary.git_saw, "/")) {
        AUTO_FREE char *above = path_parent(summary.git_saw);
        if (decide_mount(grant, above) == MOUNTED_NOT)
            return;
        stpcpy(summary.git_saw, above);
    }
}

const struct part summary_part = {.start = start, .report = report};
