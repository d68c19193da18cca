/* Carries out a grant's `setup` before the capsule starts. The kept home is the agent's, so no link
 * in it is followed, and only portero-settings parses a file from it. A failure here costs the
 * agent its MCP servers and no more, so it is named and the run goes on. */
#include "tools/run/agent.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "broker/policy/advice.h"
#include "broker/policy/decide.h"
#include "broker/policy/guard.h"
#include "broker/shared/marks.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"
#include "proto/spawn.h"
#include "tools/grant/setup.h"
#include "tools/run/servers.h"

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static char *home_path(const struct grant *grant, const char *name)
{
    return xformat("%s/homes/%s", grant->site.state, name);
}

static void tell_of_shared_home(const struct grant *grant, const char *written)
{
    if (!written || !ends_with(written, HOME_PER_PROJECT))
        return;
    AUTO_FREE char *stem = xstrndup(written, strlen(written) - strlen(HOME_PER_PROJECT));
    AUTO_FREE char *shared = home_path(grant, stem), *own = home_path(grant, grant->home_name);

    if (access(own, F_OK) < 0 && access(shared, F_OK) == 0)
        complain("this project gets a new home of its own; for the shared one, with its sessions "
                 "and settings, add --home %s",
                 stem);
}

static void tell_of_login(const struct grant *grant, const json_t *setup)
{
    const char *token = text_at(setup, "token"), *hint = text_at(setup, "hint");
    AUTO_FREE char *home = grant->home_name ? home_path(grant, grant->home_name) : xstrdup("~");

    complain("no API key is stored, so the agent uses a login that you make in the capsule. Its "
             "token is kept in %s/%s, where any program in the capsule can read it, use your "
             "account without a cap, and send it to any host that is granted",
             home, token + (starts_with(token, "~/") ? 2 : 0));
    if (hint)
        complain("%s", hint);
}

static void tell_of_hidden(const struct grant *grant, const json_t *setups)
{
    for (size_t i = 0; i < grant->entry_count && grant->home_name; i++) {
        const struct grant_entry *entry = &grant->entries[i];
        for (size_t k = 0; entry->tool == TOOL_FS_READ && k < entry->scope_count; k++) {
            const struct scope *scope = &entry->scopes[k];
            const char *own = setup_hidden_by(setups, scope->path, grant->site.home);
            if (own && path_below(scope->path, grant->site.home) &&
                access(scope->path, F_OK) == 0 &&
                decide_mount(grant, scope->path) == MOUNTED_READ_ONLY)
                complain("reading %s hides what the agent keeps in its own %s, so it may find no "
                         "session and save none; name only the folders that it needs",
                         scope->written, own);
        }
    }
}

/* Absent settings are no fault. */
static bool read_users(const struct grant *grant, const char *written, struct buf *text)
{
    AUTO_FREE char *path = path_clean(path_absolute(written, "/", grant->site.home));

    if (guard_path(grant, path, false).kind == GUARD_DENY)
        return false;
    if (read_file(AT_FDCWD, path, text) == 0)
        return true;
    if (errno != ENOENT && errno != ENOTDIR)
        complain("your MCP servers stay behind: cannot read %s: %s", path, strerror(errno));
    return false;
}

/* Claude Code keeps those of one project under its path, in the same file. */
static void copy_from_json(json_t *servers, const struct buf *text, const char *origin,
                           const char *key, const char *cwd, struct server_filter *filter)
{
    struct fault fault;
    AUTO_DOCUMENT json_t *own = document_load(text->data, text->length, origin, &fault);
    json_t *project = json_object_get(json_object_get(own, "projects"), cwd);

    if (!own)
        complain("your MCP servers stay behind: %s", fault.text);
    servers_copy_json(servers, json_object_get(own, key), filter);
    servers_copy_json(servers, json_object_get(project, key), filter);
}

static void collect_servers(const struct grant *grant, const json_t *setup, json_t *servers,
                            struct buf *toml, bool quiet)
{
    const char *key = text_at(setup, "serversKey");
    AUTO_CLOSE int state = open(grant->site.state, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct leak_rules *rules = leak_rules_new(state < 0 ? -1 : marks_open(state, false));
    struct server_filter filter = {.rules = rules};
    json_t *file;
    size_t index;

    json_array_foreach (json_object_get(setup, "serversFrom"), index, file) {
        AUTO_BUF struct buf text = BUF(SETTINGS_MAX_SIZE);
        const char *written = json_string_value(file);
        if (!read_users(grant, written, &text) || !strstr(buf_text(&text), key))
            continue;
        if (ends_with(written, ".toml"))
            servers_copy_toml(toml, buf_text(&text), key, &filter);
        else
            copy_from_json(servers, &text, written, key, grant->site.cwd, &filter);
    }
    AUTO_FREE char *left_out = words_join(&filter.left_out, ", ");
    if (*left_out && !quiet)
        complain("left out of your MCP servers, as it may hold a credential: %s", left_out);
    list_free(&filter.left_out);
    leak_rules_free(rules);
}

static int memory_file(const char *text)
{
    AUTO_CLOSE int fd = memfd_create("settings", MFD_CLOEXEC);

    if (fd < 0 || write_all(fd, text, strlen(text)) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return -1;
    return take_fd(&fd);
}

static int merge_confined(const char *old, const char *key, const json_t *servers, struct buf *new,
                          struct fault *fault)
{
    AUTO_FREE char *path = place_role("settings"), *list = document_dump(servers, false);
    AUTO_CLOSE int in = memory_file(old);
    AUTO_CLOSE int out = memory_file("");
    AUTO_CLOSE int given = memory_file(list);
    AUTO_CLOSE int errors = memory_file("");
    AUTO_BUF struct buf said = BUF(4 * KIB);
    int status = 0;

    pid_t child = in < 0 || out < 0 || given < 0 || errors < 0
                      ? -1
                      : spawn(&(struct spawn){.path = path,
                                              .argv = (char *[]){path, (char *)key, NULL},
                                              .fds = {in, out, errors, given},
                                              .fd_count = 4,
                                              .own_session = true});
    if (child < 0 || waitpid(child, &status, 0) < 0 ||
        lseek(status ? errors : out, 0, SEEK_SET) < 0 ||
        read_all(status ? errors : out, status ? &said : new) < 0)
        return fail_errno(fault, "cannot run %s", path);
    const char *why = buf_text(&said) + (starts_with(buf_text(&said), "portero: ") ? 9 : 0);
    return status ? fail(fault, "%.*s", (int)strcspn(why, "\n"), *why ? why : "it is too large")
                  : 0;
}

/* The folder that holds a path below the kept home. */
static int open_parent(const struct grant *grant, const char *path, struct fault *fault)
{
    AUTO_FREE char *above = path_parent(path);
    AUTO_CLOSE int state = place_open_state(grant->site.state, fault);
    AUTO_CLOSE int homes = state < 0 ? -1 : place_open_folder(state, "homes", fault);
    int at = homes < 0 ? -1 : place_open_folder(homes, grant->home_name, fault);

    for (char *rest = above, *name; at >= 0 && *above && (name = strsep(&rest, "/"));) {
        AUTO_CLOSE int parent = at;
        mkdirat(parent, name, 0700);
        if ((at = open_resolved(parent, name, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS)) < 0)
            return fail_errno(fault, "cannot open the folder %s", name);
    }
    return at;
}

static int read_agents(int folder, const char *name, struct buf *text, struct fault *fault)
{
    AUTO_CLOSE int fd =
        open_resolved(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, RESOLVE_NO_SYMLINKS);
    struct stat status;

    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || fstat(fd, &status) < 0 || (S_ISREG(status.st_mode) && read_all(fd, text) < 0))
        return fail_errno(fault, "cannot read it");
    return S_ISREG(status.st_mode) ? 0 : fail(fault, "it is not a file");
}

static int merge_into_home(const struct grant *grant, const char *path, const char *key,
                           const json_t *servers, struct fault *fault)
{
    AUTO_FREE char *whole = xformat("%s/homes/%s/%s", grant->site.state, grant->home_name, path);
    AUTO_BUF struct buf old = BUF(SETTINGS_MAX_SIZE), new = BUF(2 * SETTINGS_MAX_SIZE);
    bool none = json_object_size(servers) == 0;

    if (none && access(whole, F_OK) < 0)
        return 0;
    AUTO_CLOSE int folder = open_parent(grant, path, fault);
    if (folder < 0 || read_agents(folder, path_name(path), &old, fault) < 0)
        return none ? 0 : -1;
    if (none && !strstr(buf_text(&old), SERVERS_BROUGHT))
        return 0;
    if (merge_confined(buf_text(&old), key, servers, &new, fault) < 0)
        return -1;
    if (new.length && replace_file(folder, path_name(path), new.data, new.length, 0600) < 0)
        return fail_errno(fault, "cannot write it");
    return 0;
}

static void add_etc_file(Portero__Grant *message, const char *name, const char *text)
{
    Portero__EtcFile *file = xcalloc(1, sizeof(*file));

    portero__etc_file__init(file);
    file->name = xstrdup(name);
    file->text = xstrdup(text);
    *APPEND(message->etc_files, message->n_etc_files) = file;
}

static void add_variables(Portero__Grant *message, json_t *variables)
{
    const char *name;
    json_t *value;

    json_object_foreach (variables, name, value) {
        *APPEND(message->variables, message->n_variables) = xstrdup(name);
        *APPEND(message->variables, message->n_variables) = xstrdup(json_string_value(value));
    }
}

static void write_settings(const struct grant *grant, const json_t *setup, Portero__Grant *message,
                           bool quiet)
{
    const char *path = text_at(setup, "settings"), *key = text_at(setup, "serversKey");
    AUTO_DOCUMENT json_t *servers = document_made(json_object());
    AUTO_BUF struct buf toml = BUF(SETTINGS_MAX_SIZE);
    struct fault fault;
    json_t *line;
    size_t index;

    json_array_foreach (json_object_get(setup, "lines"), index, line)
        buf_format(&toml, "%s\n", json_string_value(line));
    if (key)
        collect_servers(grant, setup, servers, &toml, quiet);
    if (*path == '~') {
        if (key && grant->home_name && merge_into_home(grant, path + 2, key, servers, &fault) < 0)
            complain("your MCP servers stay behind: the agent's %s: %s", path, fault.text);
    } else if (ends_with(path, ".toml")) {
        add_etc_file(message, path + strlen("/etc/"), buf_text(&toml));
    } else if (json_object_size(servers)) {
        AUTO_DOCUMENT json_t *settings = document_made(json_object());
        document_set(settings, key, json_incref(servers));
        AUTO_FREE char *text = document_dump(settings, true);
        add_etc_file(message, path + strlen("/etc/"), text);
    }
}

void agent_prepare(const struct grant *grant, Portero__Grant *message, bool quiet)
{
    if (!strstr(grant->json, "\"setup\"") && !strstr(grant->json, HOME_PER_PROJECT))
        return;
    struct fault fault;
    AUTO_DOCUMENT json_t *whole =
        document_load(grant->json, strlen(grant->json), "the grant", &fault);
    json_t *setups = json_object_get(whole, "setup"), *setup;
    size_t index;

    if (!whole)
        complain("the agent is not set up: %s", fault.text);
    tell_of_shared_home(grant, text_at(whole, "home"));
    if (!quiet)
        tell_of_hidden(grant, setups);
    json_array_foreach (setups, index, setup) {
        if (text_at(setup, "token"))
            tell_of_login(grant, setup);
        add_variables(message, json_object_get(setup, "variables"));
        if (text_at(setup, "settings"))
            write_settings(grant, setup, message, quiet);
    }
}
