/* Reads the command line of `portero run`, and the files that it names. */
#include "tools/run/options.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <getopt.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/launcher/grant/encode.h"
#include "broker/shared/connect_to.h"
#include "broker/shared/layers.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/surroundings.h"
#include "proto/text.h"
#include "tools/grant/load.h"
#include "tools/grant/site.h"
#include "tools/run/agent.h"
#include "tools/run/profile.h"

enum {
    DEFAULT_APPROVAL_TIMEOUT = 300,
    MAX_APPROVAL_TIMEOUT = 7 * 24 * 3600
};

static const char usage[] =
    "Usage: portero run [OPTION...] -- COMMAND [ARGUMENT...]\n"
    "Runs COMMAND in a capsule. With no grant it gets the working directory, less its secrets,\n"
    "and no network. Inside a capsule that has agent.run, it starts COMMAND as a sub-agent.\n\n"
    "  --grant FILE               the grant to run under; - for standard input\n" GRANT_OPTIONS_HELP
    "  --system                   run through the system broker, under one of its profiles;\n"
    "                             --grant can then only narrow that\n"
    "  -C DIR                     the working directory, where relative scopes start\n"
    "  --connect-to H1:P1:H2:P2   let the proxy connect to H2:P2 in place of H1:P1, as curl does\n"
    "  --cacert FILE              also trust these certificates in the proxy's own connections\n"
    "  --status-fd N              write its start, approvals, refusals and exit, as JSON Lines\n"
    "  --approval-timeout SECONDS how long a question waits (300)\n"
    "  --stage[=NAME]             hold changes to files until `portero apply`; a later run with\n"
    "                             the same NAME goes on in that stage\n"
    "  --no-undo                  list what the run changes, but keep no contents to restore\n"
    "  -q, --quiet                no closing summary of refusals\n\n"
    "Exits with COMMAND's status, 128+N for a signal, 124 at limits.seconds, 125 if Portero\n"
    "fails, and 126 or 127 if COMMAND cannot be run or found.\n";

static const struct option flags[] = {
    {"grant", required_argument, NULL, 'g'},
    GRANT_OPTIONS,
    {"connect-to", required_argument, NULL, 'c'},
    {"cacert", required_argument, NULL, 'a'},
    {"status-fd", required_argument, NULL, 's'},
    {"approval-timeout", required_argument, NULL, 't'},
    {"system", no_argument, NULL, 'S'},
    {"stage", optional_argument, NULL, 'G'},
    {"no-undo", no_argument, NULL, 'U'},
    {"quiet", no_argument, NULL, 'q'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

/* Not read_file(): a pipe, as from <(...), will do. */
static void read_given(const char *what, const char *path, struct buf *out)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0 || read_all(fd, out) < 0)
        die("cannot read the %s %s: %s", what, path, strerror(errno));
}

static char *working_directory(void)
{
    char *cwd = getcwd(NULL, 0);
    if (!cwd)
        die("cannot find the working directory: %s", strerror(errno));
    return cwd;
}

static void take_grant(struct run_options *options, const char *path)
{
    Portero__Launch *launch = &options->launch;
    AUTO_FREE char *cwd = working_directory();
    struct buf text = BUF(GRANT_MAX_SIZE);

    if (options->has_grant)
        die("--grant is given twice; one grant can build on a profile with \"extends\"");
    options->has_grant = true;
    if (!equal(path, "-")) {
        read_given("grant", path, &text);
        launch->grant_path = path_absolute(path, cwd, NULL);
    } else if (read_all(STDIN_FILENO, &text) < 0) {
        die("cannot read the grant from standard input: %s", strerror(errno));
    } else if (!text.length) { /* which would pass for no grant, and so for the default */
        die("--grant -: standard input is empty; pipe the grant in");
    }
    launch->grant_text = (ProtobufCBinaryData){text.length, text.data};
}

static void take_certificates(struct buf *certificates, const char *path)
{
    size_t before = certificates->length;

    read_given("certificate file", path, certificates);
    if (!strstr(buf_text(certificates) + before, "-----BEGIN CERTIFICATE-----"))
        die("%s holds no certificate in PEM form", path);
    buf_add_byte(certificates, '\n');
}

static void take_stage(Portero__Launch *launch, char *equals)
{
    if (equals && !stage_name_is_valid(equals + 1))
        die("--stage%s: a stage's name is 1 to 64 letters, digits, \".\", \"_\" or \"-\"", equals);
    launch->stage = true;
    launch->stage_name = equals ? equals + 1 : "";
}

static uint64_t number(const char *flag, const char *text, uint64_t least, uint64_t most)
{
    uint64_t value = 0;

    if (!text_to_number(text, most, &value) || value < least)
        die("%s takes a whole number from %ju to %ju, not \"%s\"", flag, (uintmax_t)least,
            (uintmax_t)most, text);
    return value;
}

static char *home_folder(void)
{
    const char *home = getenv("HOME");

    if (!home || *home != '/') {
        const struct passwd *account = getpwuid(getuid());
        home = account && account->pw_dir[0] == '/' ? account->pw_dir : "/nonexistent";
        setenv("HOME", home, 1);
    }
    return path_clean(xstrdup(home));
}

static bool is_proxy_variable(const char *variable)
{
    AUTO_FREE char *name = xstrndup(variable, strcspn(variable, "="));
    return fnmatch("*_proxy", name, FNM_CASEFOLD) == 0;
}

static void describe_caller(Portero__Launch *launch, const char *folder)
{
    launch->cwd = folder ? realpath(folder, NULL) : working_directory();
    AUTO_CLOSE int opened = launch->cwd ? open(launch->cwd, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (opened < 0)
        die("cannot use %s as the working directory: %s", folder ? folder : ".", strerror(errno));
    launch->home = home_folder();
    for (char **variable = environ; *variable; variable++)
        if (is_proxy_variable(*variable))
            *APPEND(launch->proxy_variables, launch->n_proxy_variables) = *variable;
    launch->umask = umask(0);
    umask(launch->umask);
}

/* --env sets a variable for the capsule, and not for Portero's own processes. */
static void describe_environment(Portero__Launch *launch, const struct list *given,
                                 bool keeps_contents)
{
    struct list all = {0};

    for (char **variable = environ; *variable; variable++)
        list_add(&all, *variable);
    for (size_t i = 0; i < given->count; i++) {
        const char *variable = given->items[i];
        size_t length = strcspn(variable, "=");
        if (variable_is_capsules_own(variable))
            die("--env %.*s: the capsule has its own; to change it for the command, start that "
                "with `env %.*s=VALUE`",
                (int)length, variable, (int)length, variable);
        for (size_t k = all.count; variable[length] && k-- > 0;)
            if (strncmp(all.items[k], variable, length + 1) == 0) {
                free(all.items[k]);
                all.items[k] = all.items[--all.count];
            }
        if (variable[length])
            list_add(&all, variable);
    }
    if (!keeps_contents)
        list_add(&all, "PORTERO_UNDO_MIB=0");
    launch->environment = all.items;
    launch->n_environment = all.count;
}

static void check_profile_names(const struct list *names)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        if (!*name)
            die("--profile takes a name");
        if (ends_with(name, ".json") || strchr(name, '/'))
            die("--profile takes a name; for a file, use --grant %s", name);
    }
}

/* It keeps the capsule's home, if the profile has one. If it cannot be made, only that fails. */
static void name_own_state(Portero__Launch *launch)
{
    struct fault fault;

    if (!(launch->own_state = place_state(&fault)))
        die("%s", fault.text);
    AUTO_CLOSE UNUSED int made = place_open_state(launch->own_state, &fault);
}

/* A company's CA is often named only by this variable. The system's own file is read anyway. */
static void add_callers_certificates(struct buf *certificates)
{
    const char *path = getenv("SSL_CERT_FILE");

    if (path && *path && !starts_with(path, "/etc/ssl/certs/"))
        read_file(AT_FDCWD, path, certificates);
}

void run_options_parse(struct run_options *options, int argc, char **argv)
{
    Portero__Launch *launch = &options->launch;
    struct buf certificates = BUF(4 * MIB);
    const char *folder = NULL;
    bool keeps_contents = true;

    *options = (struct run_options){.launch = PORTERO__LAUNCH__INIT, .status_fd = -1};
    launch->approval_timeout = DEFAULT_APPROVAL_TIMEOUT;
    opterr = 0;
    for (int flag; (flag = getopt_long(argc, argv, "+:C:qh", flags, NULL)) != -1;) {
        if (grant_flags_take(&options->flags, flag, optarg))
            continue;
        switch (flag) {
        case 'g':
            take_grant(options, optarg);
            break;
        case 'C':
            folder = optarg;
            break;
        case 'c':
            if (!(*APPEND(launch->connect_to, launch->n_connect_to) = connect_to_parse(optarg)))
                die("--connect-to %s: write HOST1:PORT1:HOST2:PORT2, as in "
                    "example.com:443:127.0.0.1:8443",
                    optarg);
            break;
        case 'a':
            take_certificates(&certificates, optarg);
            break;
        case 's':
            options->status_fd = (int)number("--status-fd", optarg, 1, INT_MAX);
            if (fcntl(options->status_fd, F_GETFD) < 0)
                die("--status-fd: descriptor %s is not open", optarg);
            break;
        case 't':
            launch->approval_timeout =
                (uint32_t)number("--approval-timeout", optarg, 1, MAX_APPROVAL_TIMEOUT);
            break;
        case 'S':
            options->system = true;
            break;
        case 'G':
            take_stage(launch, strchr(argv[optind - 1], '='));
            break;
        case 'U':
            keeps_contents = false;
            break;
        case 'q':
            options->quiet = true;
            break;
        case 'h':
            if (fputs(usage, stdout) < 0 || fflush(stdout) != 0)
                die("cannot write to standard output: %s", strerror(errno));
            exit(0);
        default:
            die(flag == ':' ? "%s needs a value; see `portero run --help`"
                            : "%s is no option of `portero run`, whose --help lists them; if it is "
                              "the command's, put `--` before the command",
                argv[optind - 1]);
        }
    }
    if (optind == argc)
        die("no command was given. Try: portero run -- bash");
    if (ends_with(argv[optind], ".json") && access(argv[optind], X_OK) < 0)
        die("%s is no program; if it is the grant, put --grant before it", argv[optind]);
    if (place_is_capsule() &&
        (options->system || launch->n_connect_to || certificates.length || !keeps_contents ||
         *launch->stage_name || launch->approval_timeout != DEFAULT_APPROVAL_TIMEOUT))
        die("a sub-agent is part of this run, so --system, --connect-to, --cacert, --no-undo, "
            "--stage=NAME and --approval-timeout are the run's; leave them out");
    launch->argv = argv + optind;
    launch->n_argv = (size_t)(argc - optind);
    options->has_cacert = certificates.length;
    if (!options->system && !place_is_capsule())
        add_callers_certificates(&certificates);
    launch->cacert = (ProtobufCBinaryData){certificates.length, certificates.data};
    describe_caller(launch, folder);
    check_profile_names(grant_flag_values(&options->flags, FLAG_PROFILE));
    if (options->system) {
        profile_name_system(launch, &options->flags);
        name_own_state(launch);
    }
    describe_environment(launch, grant_flag_values(&options->flags, FLAG_ENV), keeps_contents);
}

/* What a variable asks for is left out, as under --system, since it was not set for this run. */
static int hold_to_site(struct run_options *options, const struct site_policy *policy,
                        struct fault *fault)
{
    Portero__Launch *launch = &options->launch;
    bool redirects = launch->n_connect_to && !policy->connect_to;

    if (redirects || (options->has_cacert && !policy->cacert))
        return fail(fault,
                    "%s goes beyond the site policy.\n" SITE_POLICY
                    ": %s: it is not true; leave the flag out, or ask an administrator to set it",
                    redirects ? "--connect-to" : "--cacert", redirects ? "connectTo" : "cacert");
    if (!policy->cacert)
        launch->cacert.len = 0;
    if (!policy->proxy_variables)
        launch->n_proxy_variables = 0;
    return site_policy_check_own_run(policy, fault);
}

int run_options_load_grant(struct run_options *options, struct fault *fault)
{
    if (options->system)
        return 0;
    const char *state = options->launch.own_state = place_state(fault);
    struct grant_site site = {options->launch.cwd, options->launch.home, options->launch.own_state};
    AUTO_SITE_POLICY struct site_policy policy = {0};

    if (!state || site_policy_load(&policy, NULL, &site, fault) < 0 ||
        hold_to_site(options, &policy, fault) < 0)
        return -1;
    AUTO_GRANT struct grant *grant = grant_compose(&options->launch, &options->flags, state, fault);
    if (!grant || (options->launch.stage && grant_add_stage(grant, fault) < 0) ||
        site_policy_apply(&policy, grant, fault) < 0 ||
        !(options->launch.grant = grant_encode(grant, fault)) ||
        site_policy_attach(&policy, options->launch.grant, fault) < 0)
        return -1;
    profile_name_own(&options->launch, &options->flags);
    agent_prepare(grant, options->launch.grant, options->quiet);
    return 0;
}
