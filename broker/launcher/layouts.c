/* From the loaded grant to templates. The launcher compiles the guards, resolves the paths and
 * checks the bounds itself, so that a flaw in the loader cannot widen a system profile. */
#include "broker/launcher/launcher.h"

#include <fcntl.h>

#include "broker/compile/decode.h"
#include "broker/launcher/backup.h"
#include "broker/launcher/bridges.h"
#include "broker/launcher/delegate/delegate.h"
#include "broker/launcher/grant/bounds.h"
#include "broker/launcher/grant/encode.h"
#include "broker/launcher/stage/stage.h"
#include "capsule/bwrap.h"
#include "capsule/landlock.h"
#include "proto/io.h"
#include "proto/path.h"
#include "proto/places.h"

#define SPARE_HOME "/home/portero"

static const char *variable(const struct launcher_state *state, const char *name)
{
    return variable_find(state->setup->environment, state->setup->n_environment, name);
}

static void guard_real(void *survey, const char *path, enum guard_kind kind, const char *rule)
{
    AUTO_FREE char *real = path_real(path);

    if (real)
        survey_guard(survey, real, kind, rule, false);
    if (real && !equal(real, path))
        survey_protect_links(survey, path, rule);
}

static bool is_out_of_reach(const char *path, void *grant)
{
    return path_below(path, "/usr/bin") || !grant_lets_write(grant, path);
}

/* Not getpwuid(), which may load modules and ask other hosts. */
static char *user_name(const struct launcher_state *state)
{
    AUTO_BUF struct buf passwd = BUF(4 * MIB);
    AUTO_FREE char *marker = xformat(":x:%u:", getuid());
    const char *name = variable(state, "USER");

    read_file(AT_FDCWD, "/etc/passwd", &passwd);
    const char *end = strstr(buf_text(&passwd), marker), *start = end;
    while (start && start > buf_text(&passwd) && start[-1] != '\n')
        start--;
    if (start)
        return xstrndup(start, (size_t)(end - start));
    return xstrdup(name && *name && !strpbrk(name, ":\n") ? name : "agent");
}

static char *capsule_home(const char *home)
{
    char *real = path_resolve(home);

    if (!path_below(CAPSULE_FOLDER, real) &&
        (!place_is_system(real) || (bwrap_shows_by_accident(real) && access(real, F_OK) == 0)) &&
        !strpbrk(real, ":\n") && !path_below(real, "/proc") && !path_below(real, "/etc") &&
        !equal(real, "/dev") && !equal(real, "/dev/null"))
        return real;
    free(real);
    return xstrdup(SPARE_HOME);
}

static int check_points(const struct plan *plan, struct fault *fault)
{
    for (size_t i = 0; i < plan->point_count; i++)
        if (point_check(plan->points[i].path, fault) < 0)
            return -1;
    return 0;
}

/* The caller's PATH and command lead to these, and must not lead past the site policy. */
static void hold_programs_to_site(struct programs *programs, const struct site_bounds *site)
{
    size_t kept = 0;

    for (size_t i = 0; i < programs->path_count; i++) {
        struct program_path item = programs->paths[i];
        bool is_hosts = item.kind == PROGRAM_TREE || item.kind > PROGRAM_FILE;
        if (!is_hosts || site_shows_program(site, item.path))
            programs->paths[kept++] = item;
        else
            free(item.path), free(item.text), free(item.note);
    }
    programs->path_count = kept;
    if (programs->installation && !site_shows_program(site, programs->installation)) {
        list_take(&programs->notes,
                  xformat("%s is not shown: it lies outside fs.read in " SITE_POLICY,
                          programs->installation));
        free(take_pointer(&programs->installation));
    }
}

static struct layout *layout_make(struct launcher_state *state, const struct grant *grant,
                                  const char *command, struct fault *fault)
{
    struct layout *layout = xcalloc(1, sizeof(*layout));

    layout->etc = -1;
    mounts_enter(&state->mounts, state->mounts.host);
    programs_find(&layout->programs,
                  &(struct programs_query){&state->rules, &state->survey, grant, command,
                                           state->setup->environment, state->setup->n_environment,
                                           state->setup->system});
    hold_programs_to_site(&layout->programs, &state->site);
    plan_begin(&layout->plan, &state->survey, grant, layout->programs.installation);
    if (check_points(&layout->plan, fault) < 0)
        return NULL;
    plan_survey(&layout->plan);
    if (grant == state->survey.grant && grant->stage &&
        (stage_open(&state->mounts, &layout->plan, state->setup, fault) < 0 ||
         scratch_measure(&state->scratch, state->survey.stage->set, "the stage", fault) < 0))
        return NULL;
    if (templates_build(&state->mounts, &layout->plan, fault) < 0 ||
        (layout->pins = templates_pin(&state->mounts, &layout->plan, fault)) < 0)
        return NULL;
    return layout;
}

int layout_pin(struct launcher_state *state, struct layout *layout, struct fault *fault)
{
    backup_share_scopes(state);
    close_fd(&layout->pins);
    if ((layout->pins = templates_pin(&state->mounts, &layout->plan, fault)) < 0)
        return -1;
    for (size_t i = 0; i <= state->jail_count; i++) {
        const struct sandbox *sandbox = i < state->jail_count ? &state->jails[i] : &state->agent;
        if (sandbox->layout == layout && sandbox->root >= 0 &&
            populate_pins(state, sandbox, fault) < 0)
            return -1;
    }
    return 0;
}

struct layout *layout_get(struct launcher_state *state, uint32_t jail, struct fault *fault)
{
    const struct grant *grant = state->survey.grant;
    const struct grant_entry *entry =
        jail && jail <= grant->entry_count ? &grant->entries[jail - 1] : NULL;

    if (jail >= DELEGATE_UNIT)
        return delegate_layout(state, jail, fault);
    if (jail && (!entry || !entry->jail))
        die("the broker asked for a jail that the grant does not have");
    if (!entry || entry->jail_is_default)
        return state->layouts[0];
    if (!state->layouts[jail])
        state->layouts[jail] = layout_make(
            state, entry->jail, entry->command.count ? entry->command.items[0] : "portero", fault);
    backup_share_scopes(state);
    return state->layouts[jail];
}

static int take_grant(struct launcher_state *state, struct fault *fault)
{
    if (grant_decode(&state->survey.grant, state->setup->grant, fault) < 0)
        return -1;
    struct grant *grant = state->survey.grant;

    grant_build_guards(grant);
    return grant_resolve(grant, fault);
}

static int take_site_policy(struct launcher_state *state, struct fault *fault)
{
    const Portero__SitePolicy *site = state->setup->grant->site;
    Portero__Grant message = *state->setup->grant;

    if (!site)
        return 0;
    message.policy = site->rules;
    message.within = NULL;
    if (grant_decode(&state->site.rules, &message, fault) < 0)
        return -1;
    for (size_t i = 0; i < site->n_bounded; i++)
        list_add(&state->site.bounded, site->bounded[i]);
    site_bounds_resolve(&state->site);
    return 0;
}

static int complete_grant(struct launcher_state *state, struct fault *fault)
{
    struct grant *grant = state->survey.grant;

    /* Before any repository's settings, which could subvert the worker that parses both. */
    git_user_read(&state->survey.git_user, grant->site.home, variable(state, "XDG_CONFIG_HOME"),
                  variable(state, "GIT_CONFIG_GLOBAL"), grant->site.cwd);
    if (grant->builds_on_default)
        git_add_scopes(&state->survey);
    if (take_site_policy(state, fault) < 0 || site_check_grant(&state->site, grant, fault) < 0 ||
        grant_settle_stage(grant, fault) < 0)
        return -1;
    if (*state->setup->stage_name && !stage_name_is_valid(state->setup->stage_name))
        return fail(fault, "that is no name for a stage");
    if (grant->stage)
        state->survey.stage = stage_new(&state->mounts, grant, state->setup->stage_name);
    return 0;
}

static bool find_bwrap(struct launcher_state *state, struct fault *fault)
{
    free(state->bwrap);
    state->bwrap = bwrap_find(state->setup->system ? NULL : variable(state, "PATH"),
                              is_out_of_reach, state->survey.grant, fault);
    return state->bwrap;
}

static int start_bwrap(struct launcher_state *state, struct fault *fault)
{
    const struct grant *grant = state->survey.grant;

    state->user =
        (struct etc_user){user_name(state), capsule_home(grant->site.home), getuid(), getgid()};
    if (quotas_apply(state, fault) < 0)
        return -1;
    return sandbox_spawn(state, &state->agent, fault);
}

int layouts_begin(struct launcher_state *state, Portero__Ready *ready, struct fault *fault)
{
    const Portero__Setup *setup = state->setup;
    struct survey *survey = &state->survey;

    backup_begin();
    if (take_grant(state, fault) < 0)
        return -1;
    struct grant *grant = survey->grant;

    /* bwrap starts up beside all that follows. One in /usr/bin need not even wait for the scopes
     * that git adds, which could put another within the agent's reach. Under root a named
     * stage chooses the capsule's uid, so that must come first. */
    bool is_early = !(state->mounts.idmapped && *setup->stage_name) && find_bwrap(state, fault) &&
                    path_below(state->bwrap, "/usr/bin");
    if ((is_early && start_bwrap(state, fault) < 0) || complete_grant(state, fault) < 0 ||
        (!is_early && (!find_bwrap(state, fault) || start_bwrap(state, fault) < 0)) ||
        mounts_open(&state->mounts, fault) < 0 ||
        scratch_open(&state->scratch, &state->mounts, fault) < 0)
        return -1;

    AUTO_CLOSE int ruleset = landlock_ruleset();
    survey->masks_sockets = ruleset < 0;
    survey->guards_set_id = state->mounts.idmapped;
    if (!setup->system && site_allows_user_rules(&state->site) &&
        programs_load_user_rules(&state->rules, grant->site.home, fault) < 0)
        return -1;
    for (size_t i = 0; i < state->rules.files.count; i++)
        if (!path_below(state->rules.files.items[i], state->prefix))
            guard_real(survey, state->rules.files.items[i], GUARD_PROTECT,
                       "protect the rules for programs (built-in)");
    grant_each_own_path(grant, state->prefix, guard_real, survey);
    state->layouts = xcalloc(grant->entry_count + 1, sizeof(*state->layouts));
    if (!(state->layouts[0] = layout_make(state, grant, setup->program, fault)))
        return -1;
    ready_report(state, ready);
    if (!(ready->grant = grant_encode_compiled(grant, fault)))
        return -1;
    bridges_set_commands(ready->grant->policy->agent, grant);
    return 0;
}
