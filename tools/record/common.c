/* Options, opening the store, and cells of tables and CSV. Any text in a record may be an agent's,
 * so it is escaped on its way out. */
#include "tools/record/common.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <time.h>

#include "broker/query/remote.h"
#include "proto/io.h"
#include "proto/surroundings.h"

enum {
    FIRST_FLAG = 256
};

void misused(const struct arguments *arguments, const char *format, ...)
{
    char message[2048];
    va_list values;

    va_start(values, format);
    vsnprintf(message, sizeof(message), format, values);
    va_end(values);
    complain("%s; see `portero %s --help`", message, arguments->command);
    _exit(EXIT_USAGE);
}

void arguments_parse(struct arguments *arguments, int argc, char **argv, const char *names,
                     const char *help)
{
    static char words[512];
    struct option options[COUNT(arguments->flags) + 2] = {{"help", no_argument, NULL, 'h'}};
    char *rest = words;

    *arguments = (struct arguments){.command = argv[0]};
    snprintf(words, sizeof(words), "%s", names);
    for (char *word; (word = strsep(&rest, " ")) && *word != '*';) {
        int takes_value = ends_with(word, "=");
        word[strcspn(word, "=")] = '\0';
        options[arguments->count + 1] =
            (struct option){word, takes_value, NULL, FIRST_FLAG + (int)arguments->count};
        arguments->flags[arguments->count++].name = word;
    }
    for (int found; (found = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (found == 'h')
            exit(fputs(help, stdout) < 0);
        if (found == ':')
            misused(arguments, "%s needs a value", argv[optind - 1]);
        if (found < FIRST_FLAG && optopt > 0 && optopt < FIRST_FLAG)
            misused(arguments, "there is no option -%c", optopt);
        if (found < FIRST_FLAG)
            misused(arguments, "cannot use the option %s", argv[optind - 1]);
        struct flag *given = &arguments->flags[found - FIRST_FLAG];
        if (given->value && optarg)
            misused(arguments, "--%s is given twice", given->name);
        given->value = optarg ? optarg : "";
    }
    arguments->operands = argv + optind;
    if (optind < argc && ends_with(names, "*")) {
        arguments->operand = argv[optind];
        arguments->operand_count = ends_with(names, "**") ? (size_t)(argc - optind) : 1;
        optind += (int)arguments->operand_count;
    }
    if (optind < argc)
        misused(arguments, "unexpected argument \"%s\"", argv[optind]);
}

const char *flag(const struct arguments *arguments, const char *name)
{
    for (size_t i = 0; i < arguments->count; i++)
        if (equal(arguments->flags[i].name, name))
            return arguments->flags[i].value;
    return NULL;
}

uint64_t flag_number(const struct arguments *arguments, const char *name)
{
    const char *text = flag(arguments, name);
    uint64_t number = 0;

    if (text && (!text_to_number(text, INT64_MAX, &number) || !number))
        misused(arguments, "--%s takes a number from 1, not \"%s\"", name, text);
    return number;
}

const char *flag_output(const struct arguments *arguments)
{
    const char *path = flag(arguments, "output");
    return path && !equal(path, "-") ? path : NULL;
}

enum format flag_format(const struct arguments *arguments)
{
    const char *name = flag(arguments, "format");
    bool json = flag(arguments, "json"), csv = flag(arguments, "csv");

    if (json + csv + (name != NULL) > 1)
        misused(arguments, name ? "give --format, or one of --json and --csv, not both"
                                : "give --json or --csv, not both");
    if (json || (name && (equal(name, "json") || equal(name, "jsonl"))))
        return FORMAT_JSON;
    if (csv || (name && equal(name, "csv")))
        return FORMAT_CSV;
    if (name && !equal(name, "table"))
        misused(arguments, "--format takes table, json or csv");
    return FORMAT_TABLE;
}

/* A capsule's home has no store, unless its programs made one of their own. */
static bool lacks_store_in_capsule(struct reader *reader)
{
    struct store_status status;

    return place_is_capsule() &&
           (!reader || (reader_status(reader, &status, &(struct fault){0}) == 0 && !*status.key));
}

/* Whoever names the database itself gets reader_open()'s advice. */
bool names_bundle(const char *store)
{
    struct stat status;

    return store && (equal(store, "-") || (stat(store, &status) == 0 && !S_ISDIR(status.st_mode) &&
                                           !ends_with(store, ".mdb")));
}

static struct reader *open_bundle(const struct arguments *arguments, const char *path,
                                  struct fault *fault)
{
    AUTO_BUNDLE_REPORT struct bundle_report report = {0};

    if (flag(arguments, "follow") || flag(arguments, "cursor"))
        misused(arguments, "a bundle does not grow, so --follow and --cursor are not for one");
    FILE *in = equal(path, "-") ? stdin : fopen(path, "re");
    if (!in) {
        fault_set(fault, errno, "cannot read %s", path);
        return NULL;
    }
    struct reader *reader = bundle_open(in, path, &report, fault);
    fclose(in);
    if (!reader)
        fault_set(fault, 0, "NOT VERIFIED, so nothing of %s is shown: %s", path, fault->text);
    else if (isatty(STDERR_FILENO))
        complain("the bundle matches its own key; `portero verify --key KEY` shows whose that is");
    return reader;
}

struct reader *open_reader(const struct arguments *arguments, struct fault *fault)
{
    const char *copy = flag(arguments, "store");
    AUTO_FREE char *own = copy ? NULL : remote_in_use() ? xstrdup("") : place_state(fault);

    if (copy && remote_in_use())
        misused(arguments, "give --store or --system, not both");
    if (names_bundle(copy))
        return open_bundle(arguments, copy, fault);
    AUTO_READER struct reader *reader =
        copy || own ? reader_open(copy ? copy : own, copy != NULL, fault) : NULL;
    if (!copy && lacks_store_in_capsule(reader)) {
        fault_set(fault, 0,
                  "the record cannot be reached in a capsule; a person runs `portero %s` outside",
                  arguments->command);
        return NULL;
    }
    return take_pointer(&reader);
}

int read_note(const char *path, struct buf *out, struct fault *fault)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    AUTO_BUF struct buf file = BUF(64 * KIB);

    if (fd < 0 || read_all(fd, &file) < 0)
        return fail_errno(fault, "cannot read %s", path);
    const char *text = buf_text(&file);
    if (strlen(text) != file.length)
        return fail(fault, "%s is not UTF-8 text; save it as that", path);
    text += starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    for (text += strspn(text, " \t\r\n"); *text;) {
        size_t length = strcspn(text, "\r\n"), kept = length;
        while (kept && (text[kept - 1] == ' ' || text[kept - 1] == '\t'))
            kept--;
        buf_add(out, text, kept);
        buf_add_byte(out, '\n');
        text += length;
        text += starts_with(text, "\r\n") ? 2 : *text != '\0';
    }
    while (ends_with(buf_text(out), "\n\n"))
        buf_truncate(out, out->length - 1);
    return 0;
}

int read_anchors(const struct arguments *arguments, struct buf *key, struct buf *checkpoint,
                 struct fault *fault)
{
    const char *given = flag(arguments, "key"), *kept = flag(arguments, "checkpoint");

    if (kept && read_note(kept, checkpoint, fault) < 0)
        return -1;
    if (!given)
        return 0;
    if (strchr(given, '+') && access(given, F_OK) < 0)
        buf_add_text(key, given);
    else if (read_note(given, key, fault) < 0)
        return -1;
    buf_truncate(key, strcspn(buf_text(key), "\r\n"));
    return verifier_parse(&(struct verifier){0}, buf_text(key), fault);
}

int failed(const struct fault *fault)
{
    complain("%s", fault->text);
    return 1;
}

bool emit(struct buf *out)
{
    if (out->failed)
        die("out of memory");
    bool whole = fwrite(buf_text(out), 1, out->length, stdout) == out->length;
    buf_truncate(out, 0);
    return whole;
}

void add_escaped(struct buf *out, ProtobufCBinaryData text)
{
    text_escape(out, text.data, text.len);
}

void cell(struct buf *out, ProtobufCBinaryData text, size_t width)
{
    size_t from = out->length, shown = 0;

    add_escaped(out, text);
    for (size_t i = from; i < out->length; i++)
        shown += (out->data[i] & 0xc0) != 0x80;
    buf_format(out, "%*s", (int)(shown < width ? width - shown : 0) + 2, "");
}

void cell_time(struct buf *out, int64_t nanoseconds)
{
    time_t seconds = nanoseconds / 1000000000;
    struct tm parts = {0};
    char text[32] = "";

    strftime(text, sizeof(text), "%F %T", localtime_r(&seconds, &parts));
    cell(out, wire_bytes(text), 19);
}

void csv_field(struct buf *out, ProtobufCBinaryData text, bool last)
{
    AUTO_BUF struct buf shown = BUF(SIZE_MAX);

    add_escaped(&shown, text);
    const char *rest = buf_text(&shown);
    char first = rest[strspn(rest, " ")];
    bool formula = first && strchr("=+-@", first), quoted = formula || strpbrk(rest, "\",;");

    buf_add_text(out, formula ? "\"'" : quoted ? "\"" : "");
    for (; *rest; rest++)
        buf_add(out, *rest == '"' ? "\"\"" : rest, *rest == '"' ? 2 : 1);
    buf_add_text(out, quoted ? "\"" : "");
    buf_add_text(out, last ? "\r\n" : ",");
    out->failed |= shown.failed;
}

void add_argv(struct buf *out, const Portero__Start *start)
{
    for (size_t i = 0; start && i < start->n_argv; i++) {
        ProtobufCBinaryData word = start->argv[i];
        const char *quote = !word.len || memchr(word.data, ' ', word.len) ? "'" : "";
        buf_format(out, "%s%s", i ? " " : "", quote);
        buf_add(out, word.data, word.len);
        buf_add_text(out, quote);
    }
}
