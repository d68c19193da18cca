/* A capsule's variables: a few harmless ones of the caller's, those that the grant names, and
 * Portero's own. */
#include "broker/launcher/launcher.h"

#include <fnmatch.h>

#include "proto/places.h"

static const char *const harmless[] = {
    "TERM", "COLORTERM",     "NO_COLOR",         "LANG", "LANGUAGE", "LC_*",
    "TZ",   "PYENV_VERSION", "RUSTUP_TOOLCHAIN",
};

const char *variable_find(char *const *environment, size_t count, const char *name)
{
    size_t length = strlen(name);

    for (size_t i = 0; i < count; i++)
        if (strncmp(environment[i], name, length) == 0 && environment[i][length] == '=')
            return environment[i] + length + 1;
    return NULL;
}

static void unset(struct list *environment, const char *name)
{
    for (size_t i = 0; i < environment->count; i++) {
        if (!variable_find(&environment->items[i], 1, name))
            continue;
        free(environment->items[i]);
        environment->items[i] = environment->items[--environment->count];
        environment->items[environment->count] = NULL;
        return;
    }
}

static void set(struct list *environment, const char *name, const char *value)
{
    char *variable = xformat("%s=%s", name, value);

    unset(environment, name);
    list_take(environment, variable);
}

static bool passes(const struct grant *grant, const char *name)
{
    for (size_t i = 0; i < COUNT(harmless); i++)
        if (fnmatch(harmless[i], name, 0) == 0)
            return true;
    for (size_t i = 0; i < grant->env.count; i++)
        if (fnmatch(grant->env.items[i], name, 0) == 0)
            return true;
    return false;
}

static void set_network(struct list *environment)
{
    static const char *const proxy_names[] = {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy",
                                              "https_proxy"};
    static const char *const certificate_names[] = {
        "SSL_CERT_FILE",       "CURL_CA_BUNDLE",     "GIT_SSL_CAINFO",
        "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT",
        "CARGO_HTTP_CAINFO",   "AWS_CA_BUNDLE",      "DENO_CERT",
    };
    AUTO_FREE char *proxy = xformat("http://" PROXY_ADDRESS ":%d", PROXY_PORT);

    for (size_t i = 0; i < COUNT(proxy_names); i++)
        set(environment, proxy_names[i], proxy);
    /* A server started in the capsule stays reachable; granted loopback ports have listeners. */
    set(environment, "NO_PROXY", "localhost,127.0.0.1,::1");
    set(environment, "no_proxy", "localhost,127.0.0.1,::1");
    set(environment, "NODE_USE_ENV_PROXY", "1");
    for (size_t i = 0; i < COUNT(certificate_names); i++)
        set(environment, certificate_names[i], CAPSULE_CA);
}

void environment_build(struct list *environment, const struct launcher_state *state,
                       const struct sandbox *sandbox, const Portero__StartCapsule *order)
{
    const Portero__Setup *setup = state->setup;
    const struct programs *programs = &sandbox->layout->programs;

    for (size_t i = 0; i < setup->n_environment; i++) {
        const char *variable = setup->environment[i], *value = strchr(variable, '=');
        AUTO_FREE char *name = xstrndup(variable, strcspn(variable, "="));
        /* The caller's proxy settings may hold a password, and are of no use inside. */
        if (value && passes(sandbox->grant, name) && fnmatch("*_proxy", name, FNM_CASEFOLD) != 0)
            set(environment, name, value + 1);
    }
    const char *shell = variable_find(setup->environment, setup->n_environment, "SHELL");
    const char *modules = variable_find(environment->items, environment->count, "PYTHONPATH");
    AUTO_FREE char *python_path =
        xformat("%s%s" CAPSULE_PYTHON, modules ? modules : "", modules ? ":" : "");

    const char *const own[][2] = {
        {"PATH", sandbox->is_agents ? programs->search_path : programs->jail_search_path},
        {"HOME", state->user.home},
        {"USER", state->user.name},
        {"LOGNAME", state->user.name},
        {"SHELL", shell && place_is_system(shell) ? shell : "/bin/sh"},
        {"PWD", order->cwd},
        {"TMPDIR", "/tmp"},
        {"PYTHONPATH", python_path},
        {"PORTERO_RUN", setup->run},
        /* With no memory of their last look, these would ask for updates in every run. */
        {"npm_config_update_notifier", "false"},
        {"PIP_DISABLE_PIP_VERSION_CHECK", "1"},
    };
    for (size_t i = 0; i < COUNT(own); i++)
        set(environment, own[i][0], own[i][1]);
    if (!sandbox->grant->fds_only)
        set_network(environment);
    /* Last, as a placeholder replaces the real variable should the grant's `env` name that too. */
    for (size_t i = 0; i + 1 < order->n_placeholders; i += 2)
        set(environment, order->placeholders[i], order->placeholders[i + 1]);
}
