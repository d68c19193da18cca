/* `portero secret set`: reads the settings from the arguments and the value from stdin. No message
 * repeats a word that might be the value, typed in the wrong place. */
#include "tools/secrets/set.h"

#include <ctype.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <strings.h>
#include <termios.h>

#include "broker/secrets/change.h"
#include "broker/shared/leak.h"
#include "broker/shared/money_parse.h"
#include "proto/lockdown.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/surroundings.h"
#include "proto/text.h"
#include "tools/secrets/audit.h"
#include "tools/system.h"

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"

/* Its settings point into argv and into memory that lasts until the command exits. */
static struct draft {
    const char *name;
    Portero__Secret settings;
    Portero__Secret__Cap budget, requests;
    bool bare, has_settings;
} draft = {
    .settings = PORTERO__SECRET__INIT,
    .budget = PORTERO__SECRET__CAP__INIT,
    .requests = PORTERO__SECRET__CAP__INIT,
};

static bool made_of(const char *text, const char *characters)
{
    return *text && !text[strspn(text, characters)];
}

static int add_host(const char *text, struct fault *fault)
{
    bool wildcard = starts_with(text, "*.");
    const char *colon = strrchr(text, ':');
    struct url url = {0};

    if (strpbrk(text, "/@"))
        return fail(fault, "--host takes HOST or HOST:PORT, such as api.example.com, and no URL");
    if (url_parse_authority(&url, text + (wildcard ? 2 : 0), 443, fault) < 0)
        return -1;

    Portero__Secret__Host *host = xcalloc(1, sizeof(*host));
    portero__secret__host__init(host);
    host->name = take_pointer(&url.host);
    host->wildcard = wildcard;
    host->port = colon && !strchr(colon, ']') ? url.port : 0;
    *APPEND(draft.settings.hosts, draft.settings.n_hosts) = host;
    url_free(&url);
    return 0;
}

static bool read_period(const char *text, Portero__Secret__Cap *cap)
{
    if (text && strcasecmp(text, "/day") == 0)
        cap->period = PORTERO__SECRET__PERIOD__DAY;
    else if (text && strcasecmp(text, "/month") == 0)
        cap->period = PORTERO__SECRET__PERIOD__MONTH;
    return cap->period != PORTERO__SECRET__PERIOD__NO_PERIOD;
}

static int set_budget(const char *text, struct fault *fault)
{
    if (draft.settings.budget)
        return fail(fault, "a secret has one --budget, by day or by month");
    if (!read_period(money_parse(text, &draft.budget.most), &draft.budget))
        return fail(fault, "--budget takes dollars and a period, such as 5/day or 99.50/month");
    draft.settings.budget = &draft.budget;
    return 0;
}

static int set_requests(const char *text, struct fault *fault)
{
    AUTO_FREE char *number = xstrndup(text, strcspn(text, "/"));

    if (draft.settings.requests)
        return fail(fault, "a secret has one --requests, by day or by month");
    if (!text_to_number(number, INT64_MAX, &draft.requests.most) ||
        !read_period(strchr(text, '/'), &draft.requests))
        return fail(fault, "--requests takes a count and a period, such as 1000/day or 50/month");
    draft.settings.requests = &draft.requests;
    return 0;
}

/* Where no price is given for the cache, it is taken to give no discount and the usual surcharge.
 */
static int add_price(const char *text, struct fault *fault)
{
    const char *equals = strchr(text, '='), *at = equals;
    uint64_t numbers[4];
    size_t count = 0;

    while (at && *at == (count ? ',' : '=') && count < COUNT(numbers))
        at = money_parse(at + 1, &numbers[count++]);
    AUTO_FREE char *model = xstrndup(text, equals ? (size_t)(equals - text) : 0);
    const char *star = strchr(model, '*');
    if (!at || *at || count < 2 || !made_of(model, LETTERS DIGITS "-_.:/@[]*") || (star && star[1]))
        return fail(fault, "--price takes MODEL=IN,OUT[,CACHE_READ[,CACHE_WRITE]] in dollars per "
                           "million tokens, such as 'model-5*=3,15'");
    for (size_t i = 0; i < draft.settings.n_prices; i++)
        if (equal(draft.settings.prices[i]->model, model))
            return fail(fault, "--price names %s twice", model);

    Portero__Secret__Price *price = xcalloc(1, sizeof(*price));
    portero__secret__price__init(price);
    price->model = take_pointer(&model);
    price->input = numbers[0];
    price->output = numbers[1];
    price->cache_read = count > 2 ? numbers[2] : price->input;
    price->cache_write = count > 3 ? numbers[3] : (price->input * 5 + 3) / 4;
    price->cache_write_hour = (price->cache_write * 8 + 4) / 5;
    *APPEND(draft.settings.prices, draft.settings.n_prices) = price;
    return 0;
}

static int set_header(char *name, struct fault *fault)
{
    static const char *const framing[] = {"host",    "content-length", "transfer-encoding",
                                          "upgrade", "connection",     "accept-encoding"};

    if (!made_of(name, LETTERS DIGITS "-_") || strlen(name) > 64)
        return fail(fault, "--header takes only the header's name, such as X-Api-Key");
    for (size_t i = 0; i < COUNT(framing); i++)
        if (strcasecmp(name, framing[i]) == 0)
            return fail(fault, "the header %s cannot carry a secret", name);
    draft.settings.header = name;
    return 0;
}

static int read_option(int option, char *text, struct fault *fault)
{
    Portero__Secret *settings = &draft.settings;

    switch (option) {
    case 'H':
        return add_host(text, fault);
    case 'e':
        if (!made_of(text, LETTERS DIGITS "_") || isdigit((unsigned char)*text))
            return fail(fault, "--env takes only a variable's name; the value comes from stdin");
        *APPEND(settings->variables, settings->n_variables) = text;
        return 0;
    case 'n':
        return set_header(text, fault);
    case 'B':
        draft.bare = true;
        return 0;
    case 'u':
        if (strchr(text, ':') || secret_value_problem((uint8_t *)text, strlen(text)))
            return fail(fault, "--user takes only the login's name; the password comes from stdin");
        settings->user = text;
        return 0;
    case 'a':
        if (strcasecmp(text, "anthropic") != 0 && strcasecmp(text, "openai") != 0)
            return fail(fault, "--api takes anthropic or openai");
        settings->provider = tolower(*text) == 'a' ? PORTERO__SECRET__PROVIDER__ANTHROPIC
                                                   : PORTERO__SECRET__PROVIDER__OPENAI;
        return 0;
    case 'b':
        return set_budget(text, fault);
    case 'r':
        return set_requests(text, fault);
    case 'A':
        if (!made_of(text, LETTERS DIGITS "-_"))
            return fail(fault, "--allow takes the name of one request field or header");
        for (char *at = text; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        *APPEND(settings->allowed, settings->n_allowed) = text;
        return 0;
    case 'p':
        return add_price(text, fault);
    default:
        if (system_in_state_folder())
            return fail(fault, "the system broker runs no command for a secret; store its value");
        settings->command = text;
        return *text ? 0 : fail(fault, "--command is empty");
    }
}

/* Returns 1 once it has printed the help. */
static int read_arguments(int argc, char **argv, struct fault *fault)
{
    static const struct option options[] = {
        {"host", 1, NULL, 'H'},     {"env", 1, NULL, 'e'},
        {"header", 1, NULL, 'n'},   {"bare", 0, NULL, 'B'},
        {"user", 1, NULL, 'u'},     {"basic", 1, NULL, 'u'},
        {"api", 1, NULL, 'a'},      {"budget", 1, NULL, 'b'},
        {"requests", 1, NULL, 'r'}, {"price", 1, NULL, 'p'},
        {"allow", 1, NULL, 'A'},    {"command", 1, NULL, 'c'},
        {"help", 0, NULL, 'h'},     {0},
    };

    opterr = 0;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        const char *word = argv[optind - 1];
        if (option == 'h')
            return fputs(secret_usage, stdout), 1;
        if (option == ':')
            return fail(fault, "%s needs an argument", word);
        if (option == '?')
            return fail(fault, "unknown option %.*s; see `portero secret --help`",
                        starts_with(word, "--") ? (int)strspn(word, "-" LETTERS) : 0, word);
        if (read_option(option, optarg, fault) < 0)
            return -1;
        draft.has_settings |= option != 'c';
    }
    if (argc - optind > 1)
        return fail(fault, "the value comes from stdin, never from an argument, which any process "
                           "can read; if you typed a key here, replace it");

    struct leak_rules *rules = leak_rules_new(-1);
    struct leak leak;
    draft.name = optind < argc ? argv[optind] : "";
    bool is_key = leak_find(rules, draft.name, strlen(draft.name), 0, &leak);
    leak_rules_free(rules);
    if (is_key || !secret_name_valid(draft.name))
        return fail(fault, "a secret needs a NAME of up to 64 letters, digits, dots, dashes and "
                           "underscores; its value comes from stdin");
    return 0;
}

static int check_settings(const Portero__Secret *settings, struct fault *fault)
{
    if (!settings->n_hosts)
        return fail(fault, "say where the secret may be sent, with --host HOST[:PORT]");
    if ((settings->budget || settings->n_prices) && !settings->provider)
        return fail(fault, "--budget and --price need --api anthropic or --api openai; "
                           "--requests caps any other secret");
    if (*settings->user && *settings->header && strcasecmp(settings->header, "authorization") != 0)
        return fail(fault, "--user logs in through Authorization, so it does not go with --header");
    return 0;
}

/* Leaves `header` empty where the proxy is to put a scheme before the value. */
static void choose_header(Portero__Secret *settings, const struct locked *value)
{
    bool has_scheme = value->length && memchr(value->data, ' ', value->length);

    if (!*settings->header && !*settings->user &&
        settings->provider == PORTERO__SECRET__PROVIDER__ANTHROPIC)
        settings->header = "X-Api-Key";
    else if (!*settings->header || strcasecmp(settings->header, "authorization") == 0)
        settings->header = !*settings->user && (draft.bare || has_scheme) ? "Authorization" : "";
}

/* Today's PATH, less what lies in the working directory, which may be a project. */
static char *path_for_command(void)
{
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    AUTO_FREE char *path = xstrdup(getenv("PATH") ? getenv("PATH") : "");
    AUTO_BUF struct buf kept = BUF(64 * KIB);
    const char *home = getenv("HOME");
    bool in_project = cwd && !equal(cwd, "/") && !(home && equal(cwd, home));

    for (char *rest = path, *folder; (folder = strsep(&rest, ":"));)
        if (*folder == '/' && !(in_project && path_below(path_clean(folder), cwd)))
            buf_format(&kept, "%s%s", kept.length ? ":" : "", folder);
    return xstrdup(kept.length ? buf_text(&kept) : "/usr/bin:/bin");
}

static struct termios terminal_before;

static void restore_terminal(int number)
{
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &terminal_before);
    if (number) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static int read_typed(struct locked *value)
{
    struct termios silent = terminal_before;

    silent.c_lflag = (silent.c_lflag & ~(tcflag_t)ECHO) | ICANON;
    signal(SIGINT, restore_terminal);
    signal(SIGTERM, restore_terminal);
    if (tcsetattr(STDIN_FILENO, TCSANOW, &silent) < 0)
        return -1;
    fprintf(stderr, "Value of %s (not shown): ", draft.name);
    ssize_t got = read(STDIN_FILENO, value->data, value->capacity);
    restore_terminal(0);
    fputc('\n', stderr);
    value->length = got < 0 ? 0 : (size_t)got;
    return got < 0 ? -1 : 0;
}

static int read_value(struct locked *value, struct fault *fault)
{
    *value = locked_new(VALUE_MAX_LENGTH + 16);
    bool typed = tcgetattr(STDIN_FILENO, &terminal_before) == 0;
    if ((typed ? read_typed(value) : locked_read(value, STDIN_FILENO)) < 0 && errno != EFBIG)
        return fail_errno(fault, "cannot read the value from stdin");

    /* What editors, `echo` and pasting put around a value. */
    size_t start = starts_with((char *)value->data, "\xef\xbb\xbf") ? 3 : 0;
    start += strspn((char *)value->data + start, " \t\r\n");
    while (value->length > start && isspace(value->data[value->length - 1]))
        value->length--;
    value->length -= start;
    memmove(value->data, value->data + start, value->length);

    const char *problem = secret_value_problem(value->data, value->length);
    return problem ? fail(fault, "the value on stdin %s", problem) : 0;
}

static void warn(const Portero__Secret *settings, const Portero__Secret *before, size_t length)
{
    if (before && before->budget && !settings->budget)
        complain("%s had a budget and now has none", draft.name);
    if (before && before->requests && !settings->requests)
        complain("%s had a cap on requests and now has none", draft.name);
    if (settings->budget && !settings->n_prices)
        complain("with a budget, a model is refused unless it has a --price MODEL=IN,OUT");
    if (length && length < FORM_MIN_LENGTH)
        complain("a value under %d bytes is too short for the leak checks", FORM_MIN_LENGTH);
}

static int store(int state, struct fault *fault)
{
    AUTO_SECRET struct secret before = {0};
    AUTO_LOCKED struct locked value = {0};
    Portero__Secret settings = draft.settings;

    bool exists = secret_load(state, draft.name, &before, fault) == 0;
    bool was_damaged = !exists && fault->code != ENOENT;
    if (was_damaged && !draft.has_settings)
        return 1;
    if (exists && !draft.has_settings) {
        settings = *before.settings;
        settings.command = draft.settings.command;
    }
    AUTO_FREE char *path = *settings.command ? path_for_command() : xstrdup("");
    settings.command_path = path;
    if (check_settings(&settings, fault) < 0)
        return EXIT_USAGE;
    if (!*settings.command && read_value(&value, fault) < 0)
        return 1;
    if (draft.has_settings)
        choose_header(&settings, &value);
    AUTO_FREE char *terms = secret_terms(&settings);
    struct audit audit = {KIND(SECRET), exists || was_damaged ? "replace" : "add", draft.name,
                          terms, 0};
    if (audit_begin(&audit, fault) < 0)
        return 1;
    if (secret_save(state, draft.name, &settings, &value, fault) < 0) {
        audit_failed(&audit, fault);
        return 1;
    }
    warn(&settings, before.settings, value.length);
    if (was_damaged && !settings.budget && !settings.requests)
        complain("%s was damaged; if it had a cap, it now has none", draft.name);
    if (exists)
        printf("Replaced %s.\n", draft.name);
    else
        printf("Stored %s. A grant's entry uses it with \"secret\": \"%s\".\n", draft.name,
               draft.name);
    return 0;
}

int secret_set(int argc, char **argv)
{
    struct fault fault;

    lockdown_memory();
    int status = read_arguments(argc, argv, &fault);
    if (status > 0)
        return 0;

    AUTO_FREE char *path = status < 0 ? NULL : place_state(&fault);
    AUTO_CLOSE int state = path ? place_open_state(path, &fault) : -1;
    status = status < 0 ? EXIT_USAGE : state < 0 ? 1 : store(state, &fault);
    if (status)
        complain("%s", fault.text);
    return status;
}
