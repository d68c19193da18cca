/* `portero check`: validates a grant and explains it, or decides one request. It changes nothing.
 */
#include <fcntl.h>
#include <getopt.h>
#include <sys/stat.h>

#include "broker/launcher/plan.h"
#include "broker/policy/decide.h"
#include "broker/policy/guard.h"
#include "broker/secrets/stored.h"
#include "broker/shared/document.h"
#include "proto/io.h"
#include "proto/path.h"
#include "tools/commands.h"
#include "tools/explain.h"
#include "tools/grant/doubts.h"

static const char usage[] =
    "Usage: portero check [OPTION...] FILE [TOOL ARG...]\n"
    "       portero check [OPTION...] --profile NAME [TOOL ARG...]\n"
    "Validates a grant and says what it allows, or how one request would be decided.\n"
    "FILE may be - for standard input. The profile `default` is what runs without a grant.\n"
    "\n"
    "  -C DIR           the working directory that relative paths start at\n"
    "  --read PATH, --write PATH, --web HOST   add to the grant, as for `portero run`\n"
    "  --after-private  decide as if private data had been read\n"
    "  --json           print the whole grant, or the decision, as JSON\n"
    "Options may also come last, except after terminal.run, whose command takes every word.\n"
    "\n"
    "Exit status: 0 valid, and the request allowed or up to a person; 77 refused; 125 a bad "
    "grant.\n"
    "Example: portero check support.grant.json web.get https://docs.example.com/faq\n";

struct options {
    const char *folder, *file, *profile;
    struct list read, write, web;
    struct list request; /* TOOL ARG... */
    bool json, after_private;
};

static void options_free(struct options *options)
{
    list_free(&options->read);
    list_free(&options->write);
    list_free(&options->web);
    list_free(&options->request);
}

static const struct option known[] = {
    {"profile", required_argument, NULL, 'p'}, {"grant", required_argument, NULL, 'g'},
    {"read", required_argument, NULL, 'r'},    {"write", required_argument, NULL, 'w'},
    {"web", required_argument, NULL, 'n'},     {"after-private", no_argument, NULL, 'a'},
    {"json", no_argument, NULL, 'j'},          {"system", no_argument, NULL, 's'},
    {"help", no_argument, NULL, 'h'},          {0},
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
    if (!equal(request->items[0], "terminal.run") ||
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
    if (option == 'r' || option == 'w' || option == 'n')
        list_add(option == 'r'   ? &options->read
                 : option == 'w' ? &options->write
                                 : &options->web,
                 optarg);
    options->file = option == 'g' ? optarg : options->file;
    options->folder = option == 'C' ? optarg : options->folder;
    options->profile = option == 'p' ? optarg : options->profile;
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
            if (!is_operand)
                ended = true;
            else if (options->file || options->profile)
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
        take_option(options, option);
    }
    if (options->file || options->profile)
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

static struct grant *load_grant(const struct options *options, struct fault *fault)
{
    AUTO_SITE struct grant_site site = {0};
    AUTO_BUF struct buf text = BUF(GRANT_MAX_SIZE);
    Portero__Launch launch = PORTERO__LAUNCH__INIT;

    if (explain_site(&site, options->folder, fault) < 0 ||
        (options->file && read_grant(options->file, &text, fault) < 0))
        return NULL;
    AUTO_FREE char *real = options->file ? realpath(options->file, NULL) : NULL;
    if (options->file)
        launch.grant_path = real ? real : "standard input";
    if (options->profile)
        launch.profile = (char *)options->profile;
    launch.cwd = site.cwd;
    launch.home = site.home;
    launch.grant_text = (ProtobufCBinaryData){text.length, text.data};
    launch.read = options->read.items, launch.n_read = options->read.count;
    launch.write = options->write.items, launch.n_write = options->write.count;
    launch.web = options->web.items, launch.n_web = options->web.count;
    return grant_compose(&launch, site.state, fault);
}

static int check_points(const struct grant *grant, struct fault *fault)
{
    for (size_t i = 0; i < grant->runtime_count; i++)
        if (point_check(grant->runtime[i].real, fault) < 0)
            return -1;
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        for (size_t j = 0; j < entry->scope_count; j++)
            if (entry->scopes[j].real && point_check(entry->scopes[j].real, fault) < 0)
                return -1;
        if (entry->jail && check_points(entry->jail, fault) < 0)
            return -1;
    }
    return 0;
}

/* As at the start of a run, except that a path which is missing here only earns a warning. */
static int resolve_grant(struct grant *grant, struct fault *fault)
{
    AUTO_LIST struct list missing = {0};

    if (grant_resolve_ahead(grant, &missing, fault) < 0 || check_points(grant, fault) < 0)
        return -1;
    for (size_t i = 0; i < missing.count; i++)
        complain("warning: a run would not start here: %s", missing.items[i]);
    for (size_t i = 0; i < grant->files.count; i++) {
        AUTO_FREE char *real = realpath(grant->files.items[i], NULL);
        if (real)
            guard_add(grant, real, GUARD_PROTECT, "the grant in use is never writable", false);
    }
    return 0;
}

/* Whether some request could be for both. Without a port, either means the web's usual ones. */
static bool hosts_overlap(const Portero__Secret__Host *host, const struct endpoint *endpoint)
{
    uint32_t port = host->port ? host->port : endpoint->port;

    if (host->port && endpoint->port ? host->port != endpoint->port
                                     : port && port != 80 && port != 443)
        return false;
    return (host->wildcard == endpoint->wildcard && equal(host->name, endpoint->host)) ||
           (host->wildcard && host_is_below(endpoint->host, host->name)) ||
           (endpoint->wildcard && host_is_below(host->name, endpoint->host));
}

static void doubt_secret(int state, const struct grant_entry *entry, struct list *doubts)
{
    AUTO_SECRET struct secret secret = {0};
    AUTO_LIST struct list hosts = {0};

    if (secret_load(state, entry->secret, &secret, &(struct fault){0}) < 0)
        return;
    for (size_t i = 0; i < secret.settings->n_hosts; i++) {
        const Portero__Secret__Host *host = secret.settings->hosts[i];
        const char *star = host->wildcard ? "*." : "";
        for (size_t j = 0; j < entry->endpoint_count; j++)
            if (hosts_overlap(host, &entry->endpoints[j]))
                return;
        list_take(&hosts, host->port ? xformat("%s%s:%u", star, host->name, host->port)
                                     : xformat("%s%s", star, host->name));
    }
    AUTO_FREE char *stored = words_join(&hosts, ", ");
    list_take(doubts,
              xformat("%s would never send the secret \"%s\", which is stored for %s and "
                      "not for \"%s\"; correct the allowlist, or store it again with --host",
                      entry->name, entry->secret, stored, entry->endpoints[0].written));
}

static void doubt_secrets(int state, const struct grant *grant, struct list *doubts)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        if (entry->secret && entry->endpoint_count)
            doubt_secret(state, entry, doubts);
        if (entry->jail)
            doubt_secrets(state, entry->jail, doubts);
    }
}

static void warn_of_doubts(const struct grant *grant)
{
    const char *path = grant->site.state;
    AUTO_CLOSE int state = path ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    AUTO_LIST struct list doubts = {0};

    grant_doubts(grant, &doubts);
    if (state >= 0)
        doubt_secrets(state, grant, &doubts);
    for (size_t i = 0; i < doubts.count; i++)
        complain("warning: %s", doubts.items[i]);
}

/* At the start of a run, a rule on a link goes on to what the link names. */
static void guard_links(struct grant *grant, const char *path)
{
    AUTO_FREE char *way = xstrdup(path);
    struct stat status;

    for (char *slash; (slash = strrchr(way, '/')); *slash = '\0') {
        struct guard guard = guard_entry(grant, way, slash + 1, false);
        if (guard.kind == GUARD_NONE || lstat(way, &status) < 0 || !S_ISLNK(status.st_mode) ||
            decide_mount(grant, way) == MOUNTED_NOT)
            continue;
        AUTO_FREE char *real = path_resolve(way);
        if (!path_below(grant->site.cwd, real))
            guard_add(grant, real, guard.kind, guard.rule, true);
    }
}

static void read_request(struct request *request, struct grant *grant, char **words, size_t count)
{
    const struct grant_site *site = &grant->site;
    struct stat status;

    if (count == 2)
        request_parse_line(request, words[0], words[1], site->cwd, site->home);
    else
        request_parse(request, words[0], words + 1, count - 1, site->cwd, site->home);
    if (!request->path)
        return;
    guard_links(grant, request->path);
    AUTO_FREE char *asked = tool_is_fs(request->id)
                                ? path_absolute(request->args.items[0], site->cwd, site->home)
                                : xstrdup(request->path);
    AUTO_FREE char *real = path_resolve(asked);
    request_set_path(request, real, stat(real, &status) == 0 && S_ISDIR(status.st_mode));
}

struct verdict {
    struct decision brokered, direct; /* `direct`: a program's own open; only for fs tools */
    const char *strength;
};

static void print_json(const struct request *request, const struct verdict *verdict)
{
    AUTO_DOCUMENT json_t *object = document_made(json_object());
    const char *fields[][2] = {
        {"tool", request->tool},
        {"arg", request->arg},
        {"target", request->target},
        {"outcome", outcome_name(verdict->brokered.outcome)},
        {"rule", verdict->brokered.rule},
        {"advice", verdict->brokered.advice},
        {"direct", verdict->direct.outcome ? outcome_name(verdict->direct.outcome) : ""},
        {"strength", verdict->strength},
    };

    for (size_t i = 0; i < COUNT(fields); i++)
        if (*fields[i][1])
            document_set(object, fields[i][0], document_string(fields[i][1]));
    AUTO_FREE char *text = document_dump(object, false);
    puts(text);
}

static void print_words(const struct request *request, const struct verdict *verdict)
{
    const struct decision *decision = &verdict->brokered, *direct = &verdict->direct;

    explain_line(stdout, 0, "%s (%s): %s %s", outcome_name(decision->outcome),
                 outcome_in_acta(decision->outcome), request->tool, request->target);
    explain_line(stdout, 2, "rule: %s", decision->rule);
    if (decision->outcome == OUTCOME_PENDING)
        explain_line(stdout, 2, "it waits for a person's approval%s",
                     decision->widens ? ", which adds it for the rest of the run" : "");
    if (decision->marks_private)
        explain_line(stdout, 2, "after this, whatever goes out needs approval");
    if (direct->outcome && outcome_refuses(direct->outcome) != outcome_refuses(decision->outcome))
        explain_line(stdout, 2, "a program's own open %s: %s",
                     outcome_refuses(direct->outcome) ? "fails" : "works", direct->rule);
    if (outcome_refuses(decision->outcome))
        explain_line(stdout, 2, "%s",
                     equal(verdict->strength, "enforced")
                         ? "enforced, against any code"
                         : "the path does not exist yet, so a program's own open is only watched");
    if (*decision->advice)
        explain_line(stdout, 2, "%s", decision->advice);
}

static int check_request(struct grant *grant, const struct options *options, char **words,
                         size_t count)
{
    struct run_state state = {.private_read = options->after_private};
    struct verdict verdict = {.strength = "enforced"};
    struct request request;

    read_request(&request, grant, words, count);
    decide(grant, &state, &request, &verdict.brokered);
    if (tool_is_fs(request.id) && request.path) {
        request.by_mount = true;
        decide(grant, &state, &request, &verdict.direct);
        /* A guard is a mount, and a mount needs something to cover. */
        AUTO_FREE char *present = xstrdup(request.path);
        while (access(present, F_OK) < 0 && strrchr(present, '/') > present)
            *strrchr(present, '/') = '\0';
        enum mounted needed = request.id == TOOL_FS_WRITE ? MOUNTED_WRITABLE : MOUNTED_READ_ONLY;
        if (verdict.direct.outcome == OUTCOME_FORBIDDEN && !grant->fds_only &&
            !equal(present, request.path) && decide_mount(grant, request.path) >= needed &&
            guard_path(grant, present, true).kind == GUARD_NONE)
            verdict.strength = "watched";
    }
    (options->json ? print_json : print_words)(&request, &verdict);
    request_free(&request);
    return outcome_refuses(verdict.brokered.outcome) ? EXIT_REFUSED : 0;
}

int command_check(int argc, char **argv)
{
    __attribute__((cleanup(options_free))) struct options options = {.folder = "."};
    struct fault fault;

    int status = read_options(&options, argc, argv);
    if (status >= 0)
        return status;
    AUTO_GRANT struct grant *grant = load_grant(&options, &fault);
    if (!grant || resolve_grant(grant, &fault) < 0) {
        complain("%s", fault.text);
        return EXIT_PORTERO;
    }
    warn_of_doubts(grant);
    if (options.request.count)
        return check_request(grant, &options, options.request.items, options.request.count);
    if (options.json)
        puts(grant->json);
    else
        explain_grant(grant);
    return 0;
}
