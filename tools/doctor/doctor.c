/* `portero doctor`: tries what a run needs, the way a run would, and names the narrowest fix. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "broker/policy/request.h"
#include "capsule/bwrap.h"
#include "capsule/landlock.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/surroundings.h"
#include "proto/text.h"
#include "tools/commands.h"
#include "tools/doctor/doctor.h"
#include "tools/grant/site.h"

bool doctor_report(enum verdict verdict, const char *what, const char *detail)
{
    static const char *const words[] = {"ok", "limited", "BROKEN"};
    AUTO_BUF struct buf shown = BUF(64 * KIB);

    text_escape_lines(&shown, detail, strlen(detail));
    printf("%-8s %-14s ", words[verdict], what);
    int indent = 0;
    for (char *rest = (char *)shown.data, *line; (line = strsep(&rest, "\n")) && *line; indent = 24)
        printf("%*s%s\n", indent, "", line + (starts_with(line, "portero: ") ? 9 : 0));
    if (!indent)
        putchar('\n');
    return verdict != BROKEN;
}

bool doctor_try(char *const *argv, char *const *environment, struct buf *output)
{
    int ends[2], status = -1;

    if (pipe2(ends, O_CLOEXEC) < 0)
        die("cannot make a pipe: %s", strerror(errno));
    pid_t child = spawn(&(struct spawn){.path = argv[0],
                                        .argv = argv,
                                        .environment = environment,
                                        .fds = {-1, ends[1], ends[1]},
                                        .fd_count = 3});
    close(ends[1]);
    read_all(ends[0], output);
    close(ends[0]);
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool at_least(const char *version, long major, long minor)
{
    char *rest;
    long found = strtol(version + strcspn(version, "0123456789"), &rest, 10);
    return found > major || (found == major && *rest == '.' && strtol(rest + 1, NULL, 10) >= minor);
}

static bool check_kernel(void)
{
    struct utsname system = {0};

    uname(&system);
    if (!at_least(system.release, 5, 15))
        return doctor_report(BROKEN, "kernel", "Linux 5.15 or later is needed");
    doctor_report(FINE, "kernel", system.release);
    if (!at_least(system.release, 6, 15))
        doctor_report(LIMITED, "masks",
                      "before Linux 6.15, a folder fd that was already handed out is not "
                      "masked again when the host replaces a denied file");

    AUTO_CLOSE int ruleset = landlock_ruleset();
    return doctor_report(ruleset >= 0 ? FINE : LIMITED, "host sockets",
                         ruleset >= 0
                             ? "blocked by Landlock"
                             : "this kernel's Landlock cannot block them, so those in a scope are "
                               "masked at the start, and one made later is reachable");
}

static bool check_bwrap(void)
{
    AUTO_BUF struct buf version = BUF(4 * KIB);
    struct fault fault;
    AUTO_FREE char *path = bwrap_find(getenv("PATH"), NULL, NULL, &fault);

    if (!path)
        return doctor_report(BROKEN, "bubblewrap", fault.text);
    if (!doctor_try((char *[]){path, "--version", NULL}, NULL, &version) ||
        !at_least(buf_text(&version), 0, 6))
        return doctor_report(BROKEN, "bubblewrap", "too old: install version 0.6 or later");
    return doctor_report(FINE, "bubblewrap", buf_text(&version));
}

static bool check_site_policy(void)
{
    AUTO_SITE_POLICY struct site_policy policy = {0};
    AUTO_LIST struct list lines = {0};
    struct fault fault;

    if (site_policy_load(&policy, NULL, &(struct grant_site){"/", "/", NULL}, &fault) < 0)
        return doctor_report(BROKEN, "site policy", fault.text);
    if (!policy.document)
        return doctor_report(FINE, "site policy", "none");
    list_add(&lines, SITE_POLICY);
    site_policy_describe(&policy, &lines);
    AUTO_FREE char *text = words_join(&lines, "\n");
    return doctor_report(FINE, "site policy", text);
}

/* A trial that the site policy forbids says nothing about the host. */
static enum verdict verdict_on(bool works, const struct buf *output, enum verdict if_failing)
{
    return works ? FINE : strstr(buf_text(output), "beyond the site policy") ? LIMITED : if_failing;
}

/* A real run, with a state folder of its own, so that the user's record stays as it is. */
static bool try_run(const char *scratch, const char *folder, const char *home, const char *grant,
                    struct buf *output)
{
    AUTO_FREE char *portero = place_installed("bin/portero");
    AUTO_FREE char *file = path_join(scratch, "doctor.json");
    AUTO_FREE char *state = xformat("PORTERO_HOME=%s/state", scratch);
    AUTO_FREE char *home_variable = home ? xformat("HOME=%s", home) : NULL;
    AUTO_FREE char *search =
        xformat("PATH=%s", getenv("PATH") ? getenv("PATH") : SYSTEM_SEARCH_PATH);
    AUTO_CLOSE int parent = open(scratch, O_PATH | O_CLOEXEC);
    char *plain[] = {portero, "run", "-C", (char *)folder, "/bin/true", NULL};
    char *granted[] = {portero, "run", "-C", (char *)folder, "--grant", file, "/bin/true", NULL};

    if (grant && replace_file(parent, path_name(file), grant, strlen(grant), 0600) < 0) {
        buf_format(output, "cannot write %s: %s", file, strerror(errno));
        return false;
    }
    return doctor_try(grant ? granted : plain, (char *[]){state, search, home_variable, NULL},
                      output);
}

/* In an empty folder, so that a failure is the host's. */
static bool check_host(const char *scratch, const char *what, enum verdict if_failing,
                       const char *grant, const char *success)
{
    AUTO_FREE char *project = path_join(scratch, "project"), *home = path_join(scratch, "home");
    AUTO_BUF struct buf output = BUF(16 * KIB);

    mkdir(project, 0700);
    bool works = try_run(scratch, project, home, grant, &output);
    return doctor_report(verdict_on(works, &output, if_failing), what,
                         works ? success : buf_text(&output));
}

static bool check_working_directory(const char *scratch)
{
    AUTO_FREE char *state = place_state(&(struct fault){0});
    AUTO_FREE char *real_state = state ? realpath(state, NULL) : NULL, *cwd = getcwd(NULL, 0);
    AUTO_BUF struct buf output = BUF(16 * KIB);

    /* The trial has another state folder, and would not notice. */
    if (cwd && real_state && path_below(cwd, real_state))
        return doctor_report(
            BROKEN, "this folder",
            "it is in the state folder, which no grant can expose; change to a project's folder");
    bool works = try_run(scratch, ".", getenv("HOME"), NULL, &output);
    return doctor_report(verdict_on(works, &output, BROKEN), "this folder",
                         works ? "the default grant runs here" : buf_text(&output));
}

static int remove_one(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                      struct FTW *position UNUSED)
{
    return remove(path);
}

static bool check_runs(void)
{
    char scratch[] = "/var/tmp/portero-doctor-XXXXXX";

    if (!mkdtemp(scratch))
        return doctor_report(BROKEN, "capsule", "cannot make a folder in /var/tmp to try one in");
    bool works = check_host(scratch, "capsule", BROKEN, "{\"extends\": \"default\"}",
                            geteuid() == 0 ? "starts, under a uid of its own" : "starts");
    if (works) {
        check_host(scratch, "memory limit", LIMITED, "{\"limits\": {\"memoryMiB\": 256}}",
                   "by cgroup");
        check_host(scratch, "cpu limit", LIMITED, "{\"limits\": {\"cpuPercent\": 100}}",
                   "by cgroup");
        check_host(scratch, "process limit", LIMITED, "{\"limits\": {\"processes\": 64}}",
                   "applies");
        works = check_working_directory(scratch);
    }
    nftw(scratch, remove_one, 16, FTW_DEPTH | FTW_PHYS);
    return works;
}

int command_doctor(int argc, char **argv)
{
    if (argc > 1) {
        bool asked = equal(argv[1], "--help") || equal(argv[1], "-h");
        fputs("Usage: portero doctor\n"
              "Checks this host, the state folder and the working directory, and names the "
              "narrowest\n"
              "fix for each problem. Exits with 1 if anything is BROKEN.\n",
              asked ? stdout : stderr);
        return asked ? 0 : EXIT_USAGE;
    }
    bool fine = check_kernel();
    bool has_bwrap = check_bwrap();
    fine &= doctor_check_state();
    return check_site_policy() && has_bwrap && check_runs() && fine ? 0 : 1;
}
