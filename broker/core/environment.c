/* A capsule's variables: a few harmless ones of the caller's, those that the grant names, and
 * Portero's own. */
#include <fnmatch.h>

#include "broker/core/private.h"
#include "proto/places.h"
#include "proto/spawn.h"

static const char *const harmless[] = {
    "TERM", "COLORTERM",     "NO_COLOR",         "LANG", "LANGUAGE", "LC_*",
    "TZ",   "PYENV_VERSION", "RUSTUP_TOOLCHAIN",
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

void environment_build(struct capsule *capsule)
{
    const Portero__Launch *launch = capsule->run->launch;
    const Portero__Ready *ready = core.ready;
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
        {"SHELL", shell && place_is_system(shell) ? shell : "/bin/sh"},
        {"PWD", capsule->private->cwd},
        {"TMPDIR", "/tmp"},
        {"PYTHONPATH", python_path},
        {"PORTERO_RUN", capsule->run->id},
        /* With no memory of their last look, these would ask for updates in every run. */
        {"npm_config_update_notifier", "false"},
        {"PIP_DISABLE_PIP_VERSION_CHECK", "1"},
    };
    for (size_t i = 0; i < COUNT(own); i++)
        capsule_set_variable(capsule, own[i][0], own[i][1]);
}
