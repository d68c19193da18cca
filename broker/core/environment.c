#include "broker/core/environment.h"

#include <fnmatch.h>

#include "broker/core/launcher_link.h"
#include "broker/mediate/net/listeners.h"
#include "capsule/bwrap.h"
#include "proto/places.h"

static const char *const harmless[] = {
    "TERM", "COLORTERM",     "NO_COLOR",         "LANG", "LANGUAGE", "LC_*",
    "TZ",   "PYENV_VERSION", "RUSTUP_TOOLCHAIN",
};

static const char *const proxy_names[] = {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"};

static const char *const certificate_names[] = {
    "SSL_CERT_FILE",       "CURL_CA_BUNDLE",     "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "CARGO_HTTP_CAINFO",   "AWS_CA_BUNDLE",      "DENO_CERT",
};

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

void capsule_set_variable(struct capsule *capsule, const char *name, const char *value)
{
    char *variable = xformat("%s=%s", name, value);

    unset(&capsule->environment, name);
    list_take(&capsule->environment, variable);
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

static void set_network(struct capsule *capsule)
{
    AUTO_FREE char *proxy = xformat("http://" PROXY_ADDRESS ":%d", PROXY_PORT);

    for (size_t i = 0; i < COUNT(proxy_names); i++)
        capsule_set_variable(capsule, proxy_names[i], proxy);
    /* A server started in the capsule stays reachable; granted loopback ports have doors. */
    capsule_set_variable(capsule, "NO_PROXY", "localhost,127.0.0.1,::1");
    capsule_set_variable(capsule, "no_proxy", "localhost,127.0.0.1,::1");
    capsule_set_variable(capsule, "NODE_USE_ENV_PROXY", "1");
    for (size_t i = 0; i < COUNT(certificate_names); i++)
        capsule_set_variable(capsule, certificate_names[i], CAPSULE_CA);
}

void environment_build(struct capsule *capsule)
{
    const Portero__Launch *launch = capsule->run->launch;
    const Portero__Ready *ready = capsule->run->launcher->ready;
    struct list *environment = &capsule->environment;

    for (size_t i = 0; i < launch->n_environment; i++) {
        const char *variable = launch->environment[i], *value = strchr(variable, '=');
        AUTO_FREE char *name = xstrndup(variable, strcspn(variable, "="));
        /* The caller's proxy settings may hold a password, and are of no use inside. */
        if (value && passes(capsule->grant, name) && fnmatch("*_proxy", name, FNM_CASEFOLD) != 0)
            capsule_set_variable(capsule, name, value + 1);
    }
    const char *shell = variable_find(launch->environment, launch->n_environment, "SHELL");
    const char *modules = variable_find(environment->items, environment->count, "PYTHONPATH");
    AUTO_FREE char *python_path =
        xformat("%s%s" CAPSULE_PYTHON, modules ? modules : "", modules ? ":" : "");

    const char *const own[][2] = {
        {"PATH", capsule->jail_of ? ready->jail_search_path : ready->search_path},
        {"HOME", ready->home},
        {"USER", ready->user},
        {"LOGNAME", ready->user},
        {"SHELL", shell && bwrap_shows(shell) ? shell : "/bin/sh"},
        {"PWD", capsule->cwd},
        {"TMPDIR", "/tmp"},
        {"PYTHONPATH", python_path},
        {"PORTERO_RUN", capsule->run->id},
        /* With no memory of their last look, these would ask for updates in every run. */
        {"npm_config_update_notifier", "false"},
        {"PIP_DISABLE_PIP_VERSION_CHECK", "1"},
    };
    for (size_t i = 0; i < COUNT(own); i++)
        capsule_set_variable(capsule, own[i][0], own[i][1]);
    if (!capsule->grant->fds_only)
        set_network(capsule);
}
