/* The launcher: the one process of a run that can mount and start programs. It acts with the rights
 * of whoever started the run, holds no key and no store, and hears only from the broker. */
#pragma once

#include "broker/launcher/broker_link.h"
#include "broker/launcher/etc.h"
#include "broker/launcher/grant/site_bounds.h"
#include "broker/launcher/programs.h"
#include "broker/launcher/scratch.h"
#include "broker/launcher/templates.h"
#include "broker/launcher/variables.h"
#include "broker/shared/cgroups.h"
#include "proto/launcher.pb-c.h"

/* A grant made ready for capsules: the agent's, or a jail's. */
struct layout {
    struct plan plan;
    struct programs programs;
    int etc, pins; /* folders in the template namespace; `etc` is -1 until a capsule starts */
    int tmpfs;     /* for a sub-agent and its jails: where those and its templates are */
};

/* A clone of a template, whose overmounts must be restored when the host replaces a file. */
struct clone {
    struct mounted_tree mounted;
    struct layout *layout;
    pid_t capsule; /* the bwrap in whose capsule it is mounted; 0 if it is handed out */
    bool writable; /* it was handed out so */
    bool revocable;
};

/* A capsule or jail, from its bwrap's start to its end. */
struct sandbox {
    pid_t bwrap;
    int init, errors; /* until it is populated */
    int namespace, root;
    struct layout *layout;
    const struct grant *grant; /* its own: a default jail shares the agent's layout */
    struct delegate *delegate; /* if it is a sub-agent's, or its jail */
    struct list hidden;        /* the masked paths that lie in no mounted scope */
    bool is_agents, keeps_home;
};

/* The agent's copy of some settings, and what to say at the end if it was read. */
struct noted_copy {
    int file;
    const char *note;
};

struct launcher_state {
    struct broker_link broker;
    const Portero__Setup *setup;
    struct mounts mounts;
    struct survey survey;
    struct site_bounds site;
    struct layout **layouts; /* by jail number; NULL until it is needed */
    struct program_rules rules;
    struct noted_copy *copies;
    size_t copy_count;
    struct etc_user user;
    char *prefix; /* of Portero's own files */
    char *bwrap;
    struct cgroup_limits limits;
    struct cgroups cgroups;
    struct scratch scratch;
    uint64_t max_processes; /* if no cgroup limits them */
    int worker_errors;

    struct sandbox agent;
    struct delegate **delegates; /* every sub-agent that was loaded, in that order */
    size_t delegate_count;
    struct sandbox *jails; /* and sub-agents */
    size_t jail_count;
    struct sandbox spare; /* waits, empty, for the next jail; `bwrap` is 0 if there is none */
    struct clone *clones;
    size_t clone_count;
    bool revoked, write_revoked;
};

/* identity.c. Returns in a new process: the first of a PID namespace, so that nothing it starts can
 * outlive it. */
int identity_enter(struct mounts *mounts, struct fault *fault);
bool identity_become_capsule(const struct mounts *mounts); /* in a child, before bwrap */
/* Between `true` and `false`, new files belong to the capsule, as its own tmpfs requires. */
void identity_create_as_capsule(const struct mounts *mounts, bool on);

/* setup.c */
int setup_complete(Portero__Setup *setup, int loader, struct fault *fault);

/* ready.c */
void ready_report(const struct launcher_state *state, Portero__Ready *ready);

/* layouts.c */
int layouts_begin(struct launcher_state *state, Portero__Ready *ready, struct fault *fault);
/* Pins its paths anew, in every capsule that has it. */
int layout_pin(struct launcher_state *state, struct layout *layout, struct fault *fault);
struct layout *layout_get(struct launcher_state *state, uint32_t jail, struct fault *fault);

/* sandboxes.c */
int sandbox_spawn(struct launcher_state *state, struct sandbox *sandbox, struct fault *fault);
/* Takes `broker`, and says there what went wrong, if anything; else only init writes to it. */
void sandbox_start(struct launcher_state *state, const Portero__StartCapsule *order, int broker);
/* For a sandbox that was never started: fails if its bwrap did. */
int sandbox_check(const struct sandbox *sandbox, struct fault *fault);
void sandboxes_kill(const struct launcher_state *state);
void sandbox_ended(struct launcher_state *state, pid_t bwrap);
int sandbox_bind_listener(const Portero__Listener *listener, int socket);

/* listeners.c: fills in `listeners` and `hosts`. */
void listeners_plan(Portero__StartCapsule *order, const struct grant *grant);
void listeners_free(Portero__StartCapsule *order);

/* widen.c. Sets *listener if the order has one and it could be made. */
int widen(struct launcher_state *state, const Portero__Widen *order, int *listener,
          struct fault *fault);

/* environment.c */
void environment_build(struct list *environment, const struct launcher_state *state,
                       const struct sandbox *sandbox, const Portero__StartCapsule *order);

/* trust.c: writes the certificates that a capsule trusts below its root, in each format. */
int trust_write(struct launcher_state *state, const struct sandbox *sandbox, const char *authority,
                struct fault *fault);

/* populate_programs.c. The first comes before the scopes, and the second after them. */
int populate_programs(struct launcher_state *state, const struct sandbox *sandbox,
                      struct fault *fault);
int populate_replacements(struct launcher_state *state, const struct sandbox *sandbox,
                          struct fault *fault);
void programs_add_notes(const struct launcher_state *state, struct list *notes); /* at the end */

/* populate.c */
int populate_sandbox(struct launcher_state *state, struct sandbox *sandbox,
                     const Portero__StartCapsule *order, struct fault *fault);
bool populate_covers(const struct sandbox *sandbox, const char *path); /* a mounted scope does */
/* Opens a folder, first making it; if `sealed`, unwritable. */
int populate_folder(const struct launcher_state *state, const struct sandbox *sandbox,
                    const char *path, bool sealed);
int populate_attach(struct launcher_state *state, const struct sandbox *sandbox, int tree,
                    const char *path, struct fault *fault);
int populate_pins(struct launcher_state *state, const struct sandbox *sandbox, struct fault *fault);
int populate_point(struct launcher_state *state, struct sandbox *sandbox, const char *path,
                   struct fault *fault);

/* clones.c. The first takes `tree`. */
void clones_add(struct launcher_state *state, const struct sandbox *sandbox,
                const struct point *point, int tree);
const struct mounted_tree *clones_hand_out(struct launcher_state *state,
                                           const Portero__OpenTree *order, struct fault *fault);
/* After locked_replace_root(): finds the capsule's clones again, below its new root. */
int clones_relocate(struct launcher_state *state, const struct sandbox *sandbox);
void clones_forget(struct launcher_state *state, pid_t capsule);
void clones_forget_handed_out(struct launcher_state *state, const struct layout *layout);
void clones_restore_layout(struct launcher_state *state, struct layout *layout);
size_t clones_restore(struct launcher_state *state); /* returns how many overmounts it checked */
int clones_revoke(struct launcher_state *state, bool reading_too, struct fault *fault);

/* broker_rules.c. Without a Landlock that is of use, `handled` is 0 and `ruleset` is left alone. */
int broker_rules_make(struct launcher_state *state, int *ruleset, uint64_t *handled,
                      struct fault *fault);

/* workers.c */
int worker_spawn(struct launcher_state *state, const Portero__StartWorker *order, int socket,
                 struct fault *fault);

/* quotas.c. The first comes before any capsule; the second says which limit the run met, or NULL.
 */
int quotas_apply(struct launcher_state *state, struct fault *fault);
char *quotas_findings(struct launcher_state *state);
