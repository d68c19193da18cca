#include "broker/launcher/bridges.h"

#include "broker/policy/decide.h"
#include "proto/path.h"
#include "proto/places.h"

/* `python3 -m` and `npx` look for code in the working directory, so a server never starts in one
 * that it shares with an agent that can write there. Words that must be paths then keep their
 * meaning: those with a leading dot segment, and those that the grant protects. */
static void build_argv(struct list *argv, const struct grant *grant,
                       const struct grant_entry *entry)
{
    const char *cwd = grant->site.cwd;
    bool moves = grant_lets_write(grant, cwd) && decide_mount(entry->jail, cwd) != MOUNTED_NOT;

    list_add(argv, CAPSULE_BIN "/portero");
    list_add(argv, "mcp");
    list_add(argv, "--bridge");
    list_add(argv, moves ? "/" : ".");
    for (size_t i = 0; i < entry->command.count; i++) {
        const char *word = entry->command.items[i];
        AUTO_FREE char *path = path_clean(path_absolute(word, cwd, NULL));
        bool is_path = equal(word, ".") || starts_with(word, "./") || starts_with(word, "../") ||
                       (word[0] != '/' && path_below(path, cwd) && !grant_lets_write(grant, path));
        list_add(argv, moves && is_path ? path : word);
    }
}

void bridges_set_commands(Portero__Rules *message, const struct grant *grant)
{
    for (size_t i = 0; i < grant->entry_count; i++) {
        Portero__Entry *to = message->entries[i];
        struct list argv = {0};

        if (grant->entries[i].tool != TOOL_MCP)
            continue;
        build_argv(&argv, grant, &grant->entries[i]);
        list_free(&(struct list){to->command, to->n_command});
        to->command = argv.items;
        to->n_command = argv.count;
    }
}
