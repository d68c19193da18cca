/* A filter that matches nothing is no error: any name may be on record. So these are only hints,
 * and one that cannot be had is left out. */
#include "tools/record/hints.h"

#include "broker/policy/advice.h"
#include "broker/shared/field.h"
#include "proto/path.h"

enum {
    SOURCES_LOOKED_AT = 256
};

static bool note_found(void *found, const Record *record UNUSED)
{
    *(bool *)found = true;
    return false;
}

static bool is_unheard_of(struct reader *reader, struct query query)
{
    bool found = false;

    query.limit = 1;
    return reader_query(reader, &query, note_found, &found, &(struct fault){0}) == 0 && !found;
}

static void hint_tool(const char *tool)
{
    AUTO_BUF struct buf known = BUF(KIB);

    for (enum tool_id id = TOOL_FS_READ; id < TOOL_MCP; id++)
        buf_format(&known, "%s ", tool_name(id));
    const char *nearest = word_nearest(tool, buf_text(&known));
    if (strpbrk(tool, "*?, "))
        complain("hint: --tool takes one exact name, not a pattern or a list; `portero log "
                 "--count-by tool` lists those on record");
    else if (nearest)
        complain("hint: there is no tool \"%s\"; did you mean --tool %.*s?", tool,
                 (int)strcspn(nearest, " "), nearest);
    else
        complain("hint: there is no tool \"%s\"; `portero log --count-by tool` lists those on "
                 "record",
                 tool);
}

struct namesake {
    const char *given;
    char *stored;
};

/* The newest source with the same last segment, unless one is the very end of what was given. */
static bool take_namesake(void *context, const Record *record)
{
    struct namesake *namesake = context;
    ProtobufCBinaryData source = record->trigger->source;
    bool fits = name_ends_in(wire_bytes(namesake->given), source);

    if (fits || !namesake->stored) {
        free(namesake->stored);
        namesake->stored = xstrndup((const char *)source.data, source.len);
    }
    return !fits;
}

static void hint_source(struct reader *reader, const char *source)
{
    struct query query = {
        .source = path_name(source), .limit = SOURCES_LOOKED_AT, .newest_first = true};
    struct namesake namesake = {.given = source};

    if (*query.source)
        reader_query(reader, &query, take_namesake, &namesake, &(struct fault){0});
    AUTO_FREE char *stored = namesake.stored;
    AUTO_FREE char *quoted = stored ? advice_quote(stored) : NULL;
    /* Unquoted, a shell would expand the ~ of a name that is stored with it. */
    const char *quote = quoted && *quoted == '~' ? "'" : "";
    if (quoted)
        complain("hint: no source is stored as \"%s\"; did you mean --source %s%s%s?", source,
                 quote, quoted, quote);
    else
        complain("hint: no attempt is traced to \"%s\"; `portero log --count-by source` lists the "
                 "sources",
                 source);
}

/* The end of a path that its other spellings share, or NULL if no other is likely. */
static const char *shared_end(const char *arg, bool found)
{
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    const char *roots[] = {cwd, getenv("HOME")};

    if (starts_with(arg, "~/") || starts_with(arg, "./"))
        return arg + 2;
    for (size_t i = 0; *arg == '/' && i < COUNT(roots); i++)
        if (roots[i] && roots[i][0] == '/' && roots[i][1] && path_below(arg, roots[i]))
            return path_below(arg, roots[i]);
    return *arg == '/' && !found && strchr(arg + 1, '/') ? path_name(arg) : NULL;
}

/* Also beside matches: those would pass for all the attempts on that file. */
static void hint_arg(const char *arg, bool found)
{
    const char *end = shared_end(arg, found);
    AUTO_FREE char *quoted = end && *end ? advice_quote(end) : NULL;

    if (!found && strchr(arg, '*'))
        complain("hint: --arg looks for plain text anywhere in the argument; leave out the *");
    else if (quoted)
        complain("hint: --arg sees a path as the agent wrote it, be it with ~/, relative or "
                 "absolute; to find them all, use --arg %s or --target",
                 quoted);
}

/* The newest attempt whose argument ends as what was given does. */
static bool take_target(void *context, const Record *record)
{
    struct namesake *namesake = context;

    if (record->target.len && name_ends_in(record->arg, wire_bytes(path_name(namesake->given))))
        namesake->stored = xstrndup((const char *)record->target.data, record->target.len);
    return !namesake->stored;
}

/* It may have been named from another folder or host, or through a link that is gone. */
static void hint_target(struct reader *reader, const struct query *asked, const char *target)
{
    struct query query = {
        .arg = path_name(target), .limit = SOURCES_LOOKED_AT, .newest_first = true};
    struct namesake namesake = {.given = target};

    if (*query.arg)
        reader_query(reader, &query, take_target, &namesake, &(struct fault){0});
    AUTO_FREE char *stored = namesake.stored;
    AUTO_FREE char *quoted = stored ? advice_quote(stored) : NULL;
    if (quoted)
        complain("hint: nothing reached %s; did you mean --target %s?", asked->targets.items[0],
                 quoted);
    else if (strchr(target, '*'))
        complain(
            "hint: --target takes no pattern; a folder or a host stands for all that is in it");
    else
        complain("hint: nothing on record reached \"%s\"; `portero log --count-by target` lists "
                 "the targets",
                 target);
}

static void hint_content(struct reader *reader, const struct query *query, const char *target)
{
    if (target && is_unheard_of(reader, (struct query){.targets = query->targets}))
        hint_target(reader, query, target);
    if (query->sha256.digits && is_unheard_of(reader, (struct query){.sha256 = query->sha256}))
        complain("hint: no record names that content. Not every read has a hash: --target finds "
                 "a file by its name");
    if (query->by_uid && is_unheard_of(reader, (struct query){.by_uid = true, .uid = query->uid}))
        complain("hint: no run that you may read was started by uid %u; `portero log --count-by "
                 "uid` lists the users",
                 query->uid);
}

void hints_give(struct reader *reader, const struct query *query, const char *target, bool found)
{
    if (query->arg)
        hint_arg(query->arg, found);
    if (found)
        return;
    hint_content(reader, query, target);
    if (query->until_ns && query->since_ns >= query->until_ns)
        complain("hint: --since is later than --until, so nothing can match");
    if (query->tool && tool_from_name(query->tool) == TOOL_UNKNOWN && !tool_is_never(query->tool) &&
        is_unheard_of(reader, (struct query){.tool = query->tool}))
        hint_tool(query->tool);
    if (query->agent && is_unheard_of(reader, (struct query){.agent = query->agent}))
        complain("hint: no record is of the agent \"%s\"; `portero runs` shows each run's",
                 query->agent);
    if (query->source && is_unheard_of(reader, (struct query){.source = query->source}))
        hint_source(reader, query->source);
}
