/* `portero check`: validates a grant and explains it, or decides one request. It changes nothing.
 */
#include <fcntl.h>
#include <getopt.h>

#include "broker/daemon/config.h"
#include "broker/launcher/grant/encode.h"
#include "broker/shared/document.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "tools/check/doubts.h"
#include "tools/check/host.h"
#include "tools/check/request.h"
#include "tools/commands.h"
#include "tools/explain.h"
#include "tools/grant/site.h"

static const char usage[] =
    "Usage: portero check [OPTION...] FILE [TOOL ARG...]\n"
    "       portero check [OPTION...] --profile NAME [TOOL ARG...]\n"
    "Validates a grant and says what it allows, or how one request would be decided.\n"
    "FILE may be - for standard input. The profile `default` is what runs without a grant.\n"
    "\n"
    "  -C DIR                     the working directory that relative paths start "
    "at\n" GRANT_OPTIONS_HELP "  --site FILE                try this draft in place of the host's "
    "site policy; alone, check it\n"
    "  --after-private            decide as if private data had been read\n"
    "  --json                     print the whole grant, or the decision, as JSON\n"
    "Options may also come last, except after terminal.run or agent.run, which take every word.\n"
    "\n"
    "Exit status: 0 valid, and the request allowed or up to a person; 77 refused; 125 a bad "
    "grant.\n"
    "Example: portero check support.grant.json web.get https://docs.example.com/faq\n";

struct options {
    const char *folder, *file, *site;
    struct grant_flags flags;
    struct list request; /* TOOL ARG... */
    bool json, after_private;
};

static void options_free(struct options *options)
{
    grant_flags_free(&options->flags);
    list_free(&options->request);
}

static bool names_grant(const struct options *options)
{
    return options->file || grant_flag_values(&options->flags, FLAG_PROFILE)->count;
}

static const struct option known[] = {
    GRANT_OPTIONS,
    {"grant", required_argument, NULL, 'g'},
    {"site", required_argument, NULL, 'p'},
    {"after-private", no_argument, NULL, 'a'},
    {"json", no_argument, NULL, 'j'},
    {"system", no_argument, NULL, 's'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static bool is_own_option(const char *word)
{
    for (const struct option *option = known; option->name && starts_with(word, "--"); option++)
        if (starts_with(word + 2, option->name) && strchr("=", word[2 + strlen(option->name)]))
            return true;
    return equal(word, "-C");
}

/* A path, a subject or SQL may start with a dash, so after TOOL only an option's very name is one.
 * A command has options of its own, and takes them all unless it came as one quoted line. */
static bool belongs_to_request(const struct list *request, const char *word)
{
    if (!(equal(request->items[0], "terminal.run") || equal(request->items[0], "agent.run")) ||
        (request->count == 2 && program_is_shell_line(request->items[1])))
        return !is_own_option(word) && !equal(word, "--");
    if (equal(word, "--json") || equal(word, "--after-private"))
        complain("note: %s is taken as part of the command; for `check`, put it before FILE", word);
    return true;
}

static int refuse_option(int option, const char *word)
{
    if (option == 's')
        complain("`check` reads a file, and never asks the system broker; leave out --system, and "
                 "name the profile's file, as in `portero check /etc/portero/profiles/NAME.json`");
    else if (option == ':')
        complain("%s needs a value; see `portero check --help`", word);
    else
        complain("cannot use the option %s; see `portero check --help`", word);
    return EXIT_USAGE;
}

static void take_option(struct options *options, int option)
{
    grant_flags_take(&options->flags, option, optarg);
    options->file = option == 'g' ? optarg : options->file;
    options->folder = option == 'C' ? optarg : options->folder;
    options->site = option == 'p' ? optarg : options->site;
    options->json |= option == 'j';
    options->after_private |= option == 'a';
}

/* Returns -1 to go on, or the exit status. */
static int read_options(struct options *options, int argc, char **argv)
{
    for (bool ended = false; optind < argc;) {
        const char *word = argv[optind];
        bool is_operand =
            ended || (options->request.count ? belongs_to_request(&options->request, word)
                                             : word[0] != '-' || !word[1]);
        if (is_operand || equal(word, "--")) {
            optind++;
            /* With flags alone, as for `run`, they add to the default. */
            if (!names_grant(options) && grant_flags_first_addition(&options->flags) &&
                tool_from_name(word) != TOOL_UNKNOWN && access(word, F_OK) < 0)
                grant_flags_take(&options->flags, FLAG_PROFILE, "default");
            if (!is_operand)
                ended = true;
            else if (names_grant(options))
                list_add(&options->request, word);
            else
                options->file = word;
            continue;
        }
        int option = getopt_long(argc, argv, "+:C:h", known, NULL);
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        if (option == '?' || option == ':' || option == 's')
            return refuse_option(option, word);
        if (option == 'g' && options->file) {
            complain("%s is given twice; one grant can build on a profile with \"extends\"", word);
            return EXIT_USAGE;
        }
        take_option(options, option);
    }
    if (!names_grant(options) && grant_flags_first_addition(&options->flags))
        grant_flags_take(&options->flags, FLAG_PROFILE, "default");
    if (names_grant(options) || options->site)
        return -1;
    fputs(usage, stderr);
    return EXIT_USAGE;
}

static int read_grant(const char *file, struct buf *text, struct fault *fault)
{
    AUTO_CLOSE int fd = equal(file, "-") ? dup(STDIN_FILENO) : open(file, O_RDONLY | O_CLOEXEC);

    if (fd >= 0 && read_all(fd, text) == 0)
        return 0;
    if (errno == EFBIG)
        return fail(fault, "%s: a grant takes at most %zu MiB", file, GRANT_MAX_SIZE / MIB);
    return fail_errno(fault, "cannot read the grant %s", file);
}

static struct grant *load_for_user(const struct options *options, const char *path,
                                   const struct buf *text, const struct grant_site *site,
                                   struct fault *fault)
{
    Portero__Launch launch = PORTERO__LAUNCH__INIT;

    if (options->file)
        launch.grant_path = (char *)path;
    launch.cwd = site->cwd;
    launch.home = site->home;
    launch.grant_text = (ProtobufCBinaryData){text->length, text->data};
    return grant_compose(&launch, &options->flags, site->state, fault);
}

/* The settings of this host's daemon, or the defaults if there are none that this user can read. */
static const struct config *daemon_settings(void)
{
    static const struct config usual = {.profiles = DAEMON_PROFILES,
                                        .quotas.processes = DAEMON_PROCESSES};
    static struct config own;

    return config_load(&own, DAEMON_CONFIG, &(struct fault){0}) == 0 ? &own : &usual;
}

/* By where the file lies, or by the keys that only a system profile has a use for. With flags that
 * add to it, it can only be meant for a user's own run. */
static bool is_system_profile(const struct options *options, const char *path,
                              const struct buf *text, const struct config *daemon)
{
    if (grant_flag_values(&options->flags, FLAG_PROFILE)->count ||
        grant_flags_first_addition(&options->flags))
        return false;
    AUTO_DOCUMENT json_t *own = document_load(text->data, text->length, path, &(struct fault){0});
    AUTO_FREE char *folder = path_resolve(daemon->profiles);

    return path_below(path, folder) || json_object_get(own, "users") ||
           json_object_get(own, "groups");
}

static struct grant *load_for_system(const char *path, const struct buf *text,
                                     const struct grant_site *site, const struct config *daemon,
                                     struct fault *fault)
{
    const struct limits quotas = {.processes = daemon->quotas.processes,
                                  .memory_mib = daemon->quotas.memory_mib,
                                  .cpu_percent = daemon->quotas.cpu_percent,
                                  .scratch_mib = daemon->quotas.scratch_mib};
    AUTO_LIST struct list folders = {0};

    if (*path == '/')
        list_take(&folders, path_parent(path));
    list_add(&folders, daemon->profiles);
    AUTO_GRANT struct grant *grant =
        grant_parse_profile(text->data, text->length, path, &folders, site, fault);
    if (!grant)
        return NULL;
    if (grant_check_for_system(grant, &quotas, fault) < 0) {
        fault_set(fault, 0, "%s is a system profile, under which no run would start: %s", path,
                  fault->text);
        return NULL;
    }
    if (!grant->users.count && !grant->groups.count)
        complain("warning: nobody may use this system profile: its own file has no \"users\" or "
                 "\"groups\", and they are not inherited");
    if (path_below(path, daemon->profiles) && check_only_root_fills(daemon->profiles, fault) < 0)
        complain("warning: a run would not start here: %s", fault->text);
    return take_pointer(&grant);
}

static struct grant *load_grant(const struct options *options, const struct grant_site *site,
                                bool *is_system, struct fault *fault)
{
    AUTO_BUF struct buf text = BUF(GRANT_MAX_SIZE);
    const struct config *daemon = daemon_settings();

    if (options->file && read_grant(options->file, &text, fault) < 0)
        return NULL;
    AUTO_FREE char *real = options->file ? realpath(options->file, NULL) : NULL;
    const char *path = real ? real : "standard input";
    *is_system = is_system_profile(options, path, &text, daemon);
    return *is_system ? load_for_system(path, &text, site, daemon, fault)
                      : load_for_user(options, path, &text, site, fault);
}

static void guard_real(void *grant, const char *path, enum guard_kind kind, const char *rule)
{
    AUTO_FREE char *real = realpath(path, NULL);

    if (real)
        guard_add(grant, real, kind, rule, false);
}

/* As at the start of a run, except that a path which is missing here is only an obstacle. */
static int resolve_grant(struct grant *grant, struct list *obstacles, struct fault *fault)
{
    AUTO_MESSAGE Portero__Grant *message = grant_encode(grant, fault);
    AUTO_FREE char *prefix = place_installed("");

    if (!message || grant_resolve_ahead(grant, obstacles, fault) < 0)
        return -1;
    grant_each_own_path(grant, prefix, guard_real, grant);
    AUTO_MESSAGE Portero__Grant *resolved = grant_encode_compiled(grant, fault);
    return resolved ? 0 : -1;
}

static void warn(const char *before, const struct list *texts)
{
    for (size_t i = 0; i < texts->count; i++)
        complain("warning: %s%s", before, texts->items[i]);
}

static int hold_to_site(struct site_policy *policy, const struct grant *grant, struct fault *fault)
{
    if (policy->document)
        site_bounds_resolve(&policy->bounds);
    return site_check_grant(&policy->bounds, grant, fault);
}

static void explain_site_policy(const struct site_policy *policy, const char *draft)
{
    AUTO_LIST struct list lines = {0};

    if (!policy->document)
        return;
    site_policy_describe(policy, &lines);
    explain_line(stdout, 0,
                 "The site policy, %s, %s every run on this host:", draft ? draft : SITE_POLICY,
                 draft ? "would bound" : "bounds");
    for (size_t i = 0; i < lines.count; i++)
        explain_line(stdout, 2, "%s", lines.items[i]);
}

static int refuse(const struct fault *fault)
{
    complain("%s", fault->text);
    return EXIT_PORTERO;
}

int command_check(int argc, char **argv)
{
    __attribute__((cleanup(options_free))) struct options options = {.folder = "."};
    AUTO_LIST struct list obstacles = {0};
    AUTO_LIST struct list doubts = {0};
    AUTO_SITE struct grant_site site = {0};
    AUTO_SITE_POLICY struct site_policy policy = {0};
    bool is_system = false;
    struct fault fault;

    int status = read_options(&options, argc, argv);
    if (status >= 0)
        return status;
    if (explain_site(&site, options.folder, &fault) < 0 ||
        site_policy_load(&policy, options.site, &site, &fault) < 0)
        return refuse(&fault);
    if (!names_grant(&options)) {
        explain_site_policy(&policy, options.site);
        return 0;
    }
    AUTO_GRANT struct grant *grant = load_grant(&options, &site, &is_system, &fault);
    if (!grant || site_policy_apply(&policy, grant, &fault) < 0 ||
        resolve_grant(grant, &obstacles, &fault) < 0 || hold_to_site(&policy, grant, &fault) < 0)
        return refuse(&fault);
    if (!is_system && site_policy_check_own_run(&policy, &fault) < 0)
        list_add(&obstacles, fault.text);
    /* A system profile's secrets are the service's, and not in this user's state folder. */
    AUTO_CLOSE int state = is_system || !grant->site.state
                               ? -1
                               : open(grant->site.state, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!is_system)
        host_obstacles(state, grant, &obstacles);
    grant_doubts(grant, &doubts);
    host_doubts(state, grant, &doubts);
    warn("a run would not start here: ", &obstacles);
    warn("", &doubts);

    if (options.request.count)
        return check_request(state, grant,
                             &(struct run_state){.private_read = options.after_private},
                             &options.request, options.json);
    if (options.json)
        return puts(grant->json) < 0 ? EXIT_PORTERO : 0;
    explain_grant(grant);
    if (policy.document)
        putchar('\n');
    explain_site_policy(&policy, options.site);
    return 0;
}
