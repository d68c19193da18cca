/* portero-settings KEY: puts MCP servers into an agent's settings, which the agent wrote and which
 * may hold anything. It reads them on standard input and the servers on descriptor 3, prints the
 * new settings if they differ, and can open nothing. */
#include <sys/resource.h>

#include "broker/shared/document.h"
#include "proto/io.h"
#include "proto/lockdown.h"
#include "tools/run/servers.h"

enum {
    SERVERS_FD = 3,
    CPU_SECONDS = 10,
};

static json_t *read_object(int fd)
{
    AUTO_BUF struct buf text = BUF(SETTINGS_MAX_SIZE);
    struct fault fault;

    if (read_all(fd, &text) < 0)
        die("cannot read the agent's settings: %s", strerror(errno));
    json_t *object = text.length ? document_load(text.data, text.length, "its settings", &fault)
                                 : document_made(json_object());
    if (!object)
        die("%s", fault.text);
    return object;
}

/* Those that an earlier run brought go first, so that the list follows the user's. */
static void put_servers(json_t *settings, const char *key, json_t *servers)
{
    const char *name;
    json_t *value;
    size_t index;

    if (!json_is_object(json_object_get(settings, key)))
        document_set(settings, key, document_made(json_object()));
    json_t *list = json_object_get(settings, key);
    json_array_foreach (json_object_get(settings, SERVERS_BROUGHT), index, value)
        if (json_is_string(value))
            json_object_del(list, json_string_value(value));
    json_object_del(settings, SERVERS_BROUGHT);
    json_object_foreach (servers, name, value) {
        document_set(list, name, json_incref(value));
        document_append(settings, SERVERS_BROUGHT, document_made(json_string(name)));
    }
}

int main(int argc, char **argv)
{
    lockdown_memory();
    json_object_seed(0);
    if (argc != 2 || setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS, CPU_SECONDS}) < 0)
        die("`portero run` starts this program");
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(NULL, 0);

    json_t *old = read_object(STDIN_FILENO), *settings = document_made(json_deep_copy(old));
    put_servers(settings, argv[1], read_object(SERVERS_FD));
    const char *text = json_equal(old, settings) ? "" : document_dump(settings, true);
    if (write_all(STDOUT_FILENO, text, strlen(text)) < 0)
        die("cannot write the agent's settings: %s", strerror(errno));
    _exit(0);
}
