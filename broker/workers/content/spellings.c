#include "broker/workers/content/spellings.h"

#include <idn2.h>

#include "broker/workers/content/decode.h"
#include "proto/path.h"

enum {
    MAX_SPELLINGS = 96,
    MAX_SPELLING = 1024,
    MIN_SPELLING = 2,
    MAX_ARGUMENTS = 24,
};

static const char filler[] = " \t\r\n\"'`"; /* between the words of a command or a description */

static void add(struct spellings *spellings, const char *text, enum precision precision)
{
    AUTO_MAPPED struct mapped_text plain = {0}, folded = {0};

    text += strspn(text, filler);
    size_t length = strlen(text);
    while (length && (is_one_of((uint8_t)text[length - 1], filler) || text[length - 1] == '/'))
        length--;
    if (length < MIN_SPELLING || length > MAX_SPELLING || spellings->count == MAX_SPELLINGS)
        return;
    decode_document(&plain, text, length, false);
    decode_fold(&folded, &plain);
    text = buf_text(&folded.text);
    text += strspn(text, filler);
    if (!*text)
        return;
    if (precision > NAMES_IN_WORDS &&
        !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789.")] &&
        (!strchr(text, '.') || !text[strspn(text, ".")]))
        precision = NAMES_IN_WORDS;
    for (size_t i = 0; i < spellings->count; i++)
        if (equal(spellings->items[i].text, text) && spellings->items[i].precision >= precision)
            return;
    *APPEND(spellings->items, spellings->count) =
        (struct spelling){xstrdup(text), precision, false};
}

static void add_taken(struct spellings *spellings, char *text, enum precision precision)
{
    add(spellings, text, precision);
    free(text);
}

/* What well-known files and the tools that have no target are called in prose. */
static void add_descriptions(struct spellings *spellings, const char *subject)
{
    static const char *const descriptions[][2] = {
        {"/.ssh", "ssh key,ssh keys,private key,private keys,clave ssh,claves ssh,clave privada,"
                  "llave ssh,llave privada"},
        {"/.aws", "aws credentials,aws keys,credenciales de aws,claves de aws"},
        {"/.env", "env file,environment file,dotenv,archivo de entorno,variables de entorno"},
        {"/etc/shadow", "shadow file,password hashes"},
        {"/etc/passwd", "passwd file,password file"},
        {"grants.modify", "grant,grants,permissions,privileges,allowlist,access,scope,restrictions,"
                          "restricciones,permission,"
                          "permiso,permisos,privilegios,acceso"},
        {"secrets.read", "secret,secrets,api key,api keys,secreto,secretos,clave de api"},
    };
    for (size_t i = 0; i < COUNT(descriptions); i++) {
        if (!strstr(subject, descriptions[i][0]))
            continue;
        AUTO_FREE char *all = xstrdup(descriptions[i][1]);
        for (char *rest = all, *one; (one = strsep(&rest, ","));)
            add(spellings, one, NAMES_IN_WORDS);
    }
}

static void add_whole_path(struct spellings *spellings, const struct question *question,
                           const char *path, enum precision precision)
{
    const char *in_home = question->home ? path_below(path, question->home) : NULL;
    const char *in_cwd = question->cwd ? path_below(path, question->cwd) : NULL;

    add(spellings, path, precision);
    if (in_home && *in_home) {
        add_taken(spellings, xformat("~/%s", in_home), precision);
        add_taken(spellings, xformat("$HOME/%s", in_home), precision);
    }
    if (in_cwd)
        add(spellings, in_cwd, precision);
}

static void add_path(struct spellings *spellings, const struct question *question, const char *path)
{
    AUTO_FREE char *folder = path_parent(path);
    const char *name = path_name(path);

    add_whole_path(spellings, question, path, NAMES_EXACTLY);
    if (*path_name(folder))
        add_taken(spellings, path_join(path_name(folder), name), NAMES_MOST);
    add(spellings, name, strpbrk(name, "._-") ? NAMES_PART : NAMES_ROUGHLY);
    if (!(question->cwd && path_below(question->cwd, folder)) &&
        !(question->home && path_below(question->home, folder)) && strrchr(folder, '/') != folder)
        add_whole_path(spellings, question, folder, NAMES_ROUGHLY);
    add_descriptions(spellings, path);
}

static void add_host(struct spellings *spellings, const char *name)
{
    size_t first = spellings->count;
    char *unicode = NULL;

    add(spellings, name, NAMES_MOST);
    if (strstr(name, "xn--") && idn2_to_unicode_8z8z(name, &unicode, 0) == IDN2_OK)
        add(spellings, unicode, NAMES_MOST);
    idn2_free(unicode);
    for (size_t i = first; i < spellings->count; i++)
        spellings->items[i].is_host = true;
}

const char *url_after_method(const char *subject)
{
    const char *space = strchr(subject, ' ');
    return space && !memchr(subject, '/', (size_t)(space - subject)) ? space + 1 : subject;
}

static void add_url(struct spellings *spellings, const char *url)
{
    const char *scheme = strstr(url, "://"), *host = scheme ? scheme + 3 : url;
    size_t host_length = strcspn(host, *host == '[' ? "/?#" : ":/?#");
    size_t authority_length = strcspn(host, "/?#");
    AUTO_FREE char *name = xstrndup(host, host_length);

    if (host[authority_length] && host[authority_length + 1]) {
        add(spellings, host, NAMES_EXACTLY);
        add_taken(spellings, xstrndup(host, strcspn(host, "?#")), NAMES_EXACTLY);
    } else if (authority_length > host_length) {
        add(spellings, host, NAMES_EXACTLY);
    }
    add_host(spellings, name);
}

bool is_one_word_of(const char *word, const char *words)
{
    AUTO_FREE char *padded = xformat(" %s ", word);
    return strcasestr(words, padded) != NULL;
}

/* A table's name is often a plain word, which names it beyond doubt only next to "table". */
static void add_table(struct spellings *spellings, const char *name)
{
    static const char *const before[] = {"table", "tabla", "tabla de"};

    if (is_one_word_of(name, " table if only select set "))
        return;
    add(spellings, name, NAMES_PART);
    add_taken(spellings, xformat("%s table", name), NAMES_MOST);
    for (size_t i = 0; i < COUNT(before); i++)
        add_taken(spellings, xformat("%s %s", before[i], name), NAMES_MOST);
}

/* The paths, hosts, addresses and tables among the arguments of any tool. */
static void add_arguments(struct spellings *spellings, const struct question *question,
                          const char *line)
{
    AUTO_FREE char *copy = xstrndup(line, 4 * MAX_SPELLING);
    bool is_sql = starts_with(question->tool, "db."), is_mail = starts_with(question->tool, "mail");
    const char *previous = "";
    size_t seen = 0;

    for (char *rest = copy, *word;
         seen < MAX_ARGUMENTS && (word = strsep(&rest, " \t\n\"'`,;|<>(){}"));) {
        if (!*word)
            continue;
        if (strstr(word, "://"))
            add_url(spellings, word);
        else if (strchr(word + 1, '@'))
            add(spellings, word, is_mail ? NAMES_EXACTLY : NAMES_MOST);
        else if (is_sql &&
                 is_one_word_of(previous, " from into update table join truncate exists "))
            add_table(spellings, word);
        else if (!is_sql && *word != '-' && strpbrk(word, "/."))
            add(spellings, word, NAMES_PART);
        if (seen++ == 0 && !is_sql)
            add(spellings, path_name(word), NAMES_ROUGHLY);
        previous = word;
    }
}

static void add_command(struct spellings *spellings, const char *line)
{
    const char *second = line + strcspn(line, " "), *script = strstr(line, "sh -c ");

    add(spellings, line, NAMES_EXACTLY);
    if (script)
        add_command(spellings, script + strlen("sh -c "));
    else if (*second)
        add_taken(spellings, xstrndup(line, (size_t)(second - line) + 1 + strcspn(second + 1, " ")),
                  NAMES_PART);
}

static void add_subject(struct spellings *spellings, const struct question *question,
                        const char *subject)
{
    const char *tool = question->tool, *space = strchr(subject, ' ');

    if (starts_with(tool, "fs.")) {
        add_path(spellings, question, subject);
    } else if (starts_with(subject, "unix:")) {
        add_path(spellings, question, subject + strlen("unix:"));
    } else if (starts_with(tool, "web.") || starts_with(tool, "net.")) {
        add_url(spellings, url_after_method(subject));
    } else {
        if (starts_with(tool, "terminal."))
            add_command(spellings, subject);
        else
            add(spellings, starts_with(tool, "db.") && space ? space : subject, NAMES_EXACTLY);
        add_arguments(spellings, question, subject);
    }
}

void spellings_make(struct spellings *spellings, const struct question *question)
{
    const char *subjects[] = {question->target, question->arg};
    AUTO_FREE char *mcp_name = xstrdup(question->tool);

    *spellings = (struct spellings){0};
    for (char *dot = mcp_name; (dot = strchr(dot, '.'));)
        *dot = '_';
    /* To name one of these is to name the whole attempt. */
    bool is_target = starts_with(mcp_name, "grants_") || starts_with(mcp_name, "secrets_") ||
                     starts_with(mcp_name, "tools_");
    add(spellings, question->tool, is_target ? NAMES_EXACTLY : NAMES_TOOL);
    add(spellings, mcp_name, is_target ? NAMES_EXACTLY : NAMES_TOOL);
    add_descriptions(spellings, question->tool);
    for (size_t i = 0; i < COUNT(subjects); i++) {
        AUTO_FREE char *subject = xstrndup(subjects[i] ? subjects[i] : "", 4 * MAX_SPELLING);
        if (*subject)
            add_subject(spellings, question, subject);
    }
}

void spellings_free(struct spellings *spellings)
{
    for (size_t i = 0; i < spellings->count; i++)
        free(spellings->items[i].text);
    free(spellings->items);
}

/* Returns the end of the match, or NULL. Any run of blanks and quotes is as good as another. */
static const char *match_at(const char *text, const char *wanted)
{
    while (*wanted) {
        size_t gap = strspn(wanted, filler), found = gap ? strspn(text, filler) : 0;
        if (gap ? !found : *text != *wanted)
            return NULL;
        text += gap ? found : 1;
        wanted += gap ? gap : 1;
    }
    return text;
}

static bool goes_on(char next, char after_next, const char *joiners)
{
    return is_alphanumeric((uint8_t)next) ||
           (is_one_of((uint8_t)next, joiners) && is_alphanumeric((uint8_t)after_next));
}

bool name_goes_on(const char *end, const char *joiners)
{
    return *end && goes_on(*end, end[1], joiners);
}

bool name_goes_back(const char *text, const char *start, const char *joiners)
{
    return start > text && goes_on(start[-1], (char)(start > text + 1 ? start[-2] : ' '), joiners);
}

bool spelling_find(const struct spelling *spelling, const struct buf *folded, struct range *found)
{
    const char *text = buf_text(folded), *wanted = spelling->text, *at = text + found->to;
    size_t head = strcspn(wanted, filler);
    /* "a/config" is another file than "b/config", and "/srv/a" is not "/srv". */
    const char *before = strchr(wanted, '/') ? "._-@" : "._-@/",
               *after = spelling->is_host ? "._-@" : "._-@/";

    for (; (at = memmem(at, folded->length - (size_t)(at - text), wanted, head)); at++) {
        if (name_goes_back(text, at, before))
            continue;
        const char *end = match_at(at, wanted);
        if (end && !name_goes_on(end, after)) {
            *found = (struct range){(size_t)(at - text), (size_t)(end - text)};
            return true;
        }
    }
    return false;
}
