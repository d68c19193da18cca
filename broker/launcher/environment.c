/* A capsule's variables: those that the rules for programs give, those of the caller's that the
 * grant names, and Portero's own. */
#include "broker/launcher/launcher.h"

#include <fnmatch.h>

#include "broker/launcher/delegate/delegate.h"
#include "proto/places.h"

static void set_each(struct list *environment, const struct list *variables)
{
    for (size_t i = 0; i < variables->count; i++) {
        const char *variable = variables->items[i], *value = strchr(variable, '=');
        AUTO_FREE char *name = xstrndup(variable, (size_t)(value - variable));
        variable_set(environment, name, value + 1);
    }
}

static void set_granted(struct list *environment, const struct list *given,
                        const struct grant *grant)
{
    for (size_t i = 0; grant->env.count && i < given->count; i++) {
        const char *variable = given->items[i], *value = strchr(variable, '=');
        AUTO_FREE char *name = xstrndup(variable, strcspn(variable, "="));
        /* The caller's proxy settings may hold a password, and are of no use inside. */
        if (value && variable_matches(&grant->env, name) && !equal(name, "PATH") &&
            fnmatch("*_proxy", name, FNM_CASEFOLD) != 0)
            variable_set(environment, name, value + 1);
    }
}

static void set_proxy(struct list *environment)
{
    static const char *const names[] = {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"};
    AUTO_FREE char *proxy = xformat("http://" PROXY_ADDRESS ":%d", PROXY_PORT);

    for (size_t i = 0; i < COUNT(names); i++)
        variable_set(environment, names[i], proxy);
    /* A server started in the capsule stays reachable; granted loopback ports have listeners. */
    variable_set(environment, "NO_PROXY", "localhost,127.0.0.1,::1");
    variable_set(environment, "no_proxy", "localhost,127.0.0.1,::1");
}

static char *path_with(const struct list *environment, const char *name, const char *folder)
{
    const char *others = variable_find(environment->items, environment->count, name);

    return xformat("%s%s%s", others ? others : "", others ? ":" : "", folder);
}

void environment_build(struct list *environment, const struct launcher_state *state,
                       const struct sandbox *sandbox, const Portero__StartCapsule *order)
{
    const Portero__Setup *setup = state->setup;
    const struct programs *programs = &sandbox->layout->programs;

    set_each(environment,
             sandbox->grant->is_jail ? &programs->jail_variables : &programs->variables);
    for (size_t i = 0; !sandbox->grant->is_jail && i + 1 < setup->grant->n_variables; i += 2)
        variable_set(environment, setup->grant->variables[i], setup->grant->variables[i + 1]);
    set_granted(environment,
                sandbox->delegate ? &sandbox->delegate->environment
                                  : &(struct list){setup->environment, setup->n_environment},
                sandbox->grant);
    const char *shell = variable_find(setup->environment, setup->n_environment, "SHELL");
    AUTO_FREE char *python_path = path_with(environment, "PYTHONPATH", CAPSULE_PYTHON);
    AUTO_FREE char *node_path = path_with(environment, "NODE_PATH", CAPSULE_NODE);

    const char *const own[][2] = {
        {"HOME", state->user.home},
        {"USER", state->user.name},
        {"LOGNAME", state->user.name},
        {"SHELL", shell && place_is_system(shell) ? shell : "/bin/sh"},
        {"PWD", order->cwd},
        {"TMPDIR", "/tmp"},
        {"PYTHONPATH", python_path},
        {"NODE_PATH", node_path},
        {"PORTERO_RUN", setup->run},
    };
    for (size_t i = 0; i < COUNT(own); i++)
        variable_set(environment, own[i][0], own[i][1]);
    if (state->survey.git_user.starts_below_top) /* a stage is a file system of its own */
        variable_set(environment, "GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
    if (!sandbox->grant->fds_only) {
        set_proxy(environment);
        set_each(environment, &programs->network_variables);
    }
    /* Last, as a placeholder replaces the real variable should the grant's `env` name that too. */
    for (size_t i = 0; i + 1 < order->n_placeholders; i += 2)
        variable_set(environment, order->placeholders[i], order->placeholders[i + 1]);
}
