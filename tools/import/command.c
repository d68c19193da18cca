/* `portero import claude`: reads the files, and takes their rules in the order in which they win.
 */
#include "tools/commands.h"
#include "tools/explain.h"
#include "tools/import/import.h"

static const char usage[] =
    "Usage: portero import claude [FILE...]\n"
    "Prints a grant made from Claude Code's settings.json files, or from the sandbox runtime's\n"
    "settings. Standard error reports each rule as kept, changed or unsupported. Run it in the\n"
    "project's folder. Without FILE it reads those that Claude Code would: the user's (in\n"
    "$CLAUDE_CONFIG_DIR or ~/.claude), the project's, the local and the managed ones:\n"
    "\n"
    "  portero import claude > claude.grant.json\n";

static int settings_import(struct import *import, const struct settings *settings,
                           struct fault *fault)
{
    struct field top = {.value = settings->document, .key = settings->name, .fault = fault};
    struct field permissions = field_key(&top, "permissions"), sandbox = field_key(&top, "sandbox");
    const char *key;
    json_t *value;

    import->file = settings;
    if (settings->is_runtime)
        return sandbox_import(import, &top);
    if (permissions_import(import, &permissions) < 0 || sandbox_import(import, &sandbox) < 0)
        return -1;
    json_object_foreach (top.value, key, value) {
        struct field field = field_key(&top, key);
        import->field = &field;
        if (import->stance == STANCE_ALLOW && value != permissions.value &&
            value != sandbox.value && !equal(key, "$schema"))
            merge_report(import);
    }
    import->field = NULL;
    return 0;
}

static void start_draft(struct import *import)
{
    for (size_t i = 0; i < import->file_count; i++)
        import->project_writable |= !import->files[i].is_runtime;
    document_set(import->grant, "agent",
                 document_string(import->project_writable ? "claude" : "agent"));
    if (import->project_writable)
        document_set(import->grant, "extends", document_string("default"));
    else
        draft_item(import, TOOL_FS_READ, false, document_string("."));
    explain_line(stderr, 0,
                 "%-11s the starting point: %s; nothing else is readable but the system's "
                 "programs, and there is no network",
                 "changed",
                 import->project_writable ? "any program may read and write the project unasked"
                                          : "the project is readable");
    import->fates[FATE_CHANGED]++;
}

static int print_draft(struct import *import, struct fault *fault)
{
    draft_finish(import);
    AUTO_FREE char *text = document_dump(import->grant, true);
    /* From anywhere but here, which might be the home folder. */
    struct grant_site site = {"/project", "/home/user", NULL};
    AUTO_GRANT struct grant *grant = grant_parse(text, strlen(text), "the new grant", &site, fault);

    if (!grant)
        return -1;
    if (puts(text) < 0 || fflush(stdout) != 0)
        return fail_errno(fault, "cannot write the grant");
    explain_line(stderr, 0, "In all: %zu carried over, %zu with a difference, %zu left out.%s",
                 import->fates[FATE_KEPT], import->fates[FATE_CHANGED],
                 import->fates[FATE_UNSUPPORTED],
                 import->project_writable
                     ? " To run Claude Code itself under it, set \"extends\" to \"claude\"."
                     : "");
    /* Without the report, nobody knows which rules the grant lacks. */
    return ferror(stderr) ? fail(fault, "cannot write the report") : 0;
}

static int import_files(struct import *import, struct fault *fault)
{
    merge_settings(import);
    start_draft(import);
    for (import->stance = STANCE_DENY; import->stance <= STANCE_ALLOW; import->stance++)
        for (size_t i = 0; i < import->file_count; i++)
            if (settings_import(import, &import->files[i], fault) < 0)
                return -1;
    return print_draft(import, fault);
}

static int import_claude(char **names, size_t count, struct fault *fault)
{
    AUTO_SITE struct grant_site site = {0};

    if (explain_site(&site, ".", fault) < 0)
        return -1;

    AUTO_GRANT struct grant *plain = grant_parse("{}", 2, "", &site, fault);
    AUTO_DOCUMENT json_t *grant = document_made(json_object());
    AUTO_DOCUMENT json_t *entries = document_made(json_object());
    AUTO_DOCUMENT json_t *except = document_made(json_object());
    AUTO_DOCUMENT json_t *added = document_made(json_object());
    struct import import = {.site = &site,
                            .plain = plain,
                            .grant = grant,
                            .entries = entries,
                            .except = except,
                            .added = added};

    int status = plain && settings_load(&import, names, count, fault) == 0
                     ? import_files(&import, fault)
                     : -1;
    settings_free(&import);
    list_free(&import.merged.folders);
    list_free(&import.denied_ports);
    list_free(&import.host_globs);
    return status;
}

int command_import(int argc, char **argv)
{
    struct fault fault;

    for (int i = 1; i < argc; i++)
        if (equal(argv[i], "--help") || equal(argv[i], "-h")) {
            fputs(usage, stdout);
            return 0;
        }
    if (argc < 2 || !equal(argv[1], "claude")) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    if (import_claude(argv + 2, (size_t)argc - 2, &fault) == 0)
        return 0;
    complain("%s", fault.text);
    return EXIT_PORTERO;
}
