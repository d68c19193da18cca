/* Turning Claude Code's settings, or the sandbox runtime's, into a grant. A settings file may come
 * with somebody else's repository, so nothing in it is trusted and every rule is reported. */
#pragma once

#include "broker/shared/spot.h"
#include "tools/grant/load.h"

/* In the order in which rules win. */
enum stance {
    STANCE_DENY,
    STANCE_ASK,
    STANCE_ALLOW,
};

enum fate {
    FATE_KEPT,
    FATE_CHANGED,
    FATE_UNSUPPORTED,
    FATE_COUNT,
};

struct import {
    const struct grant_site *site;
    const struct grant *plain; /* with no rules but the built-in ones */
    json_t *grant;
    json_t *entries; /* each under a key for its tool and whether it needs approval */
    json_t *except;  /* lists under "hosts" and "commands" */
    json_t *added; /* each item of the lists of `grant` and `entries`, under a key for its place */
    struct list denied_ports;
    bool project_writable;
    bool ask_all[TOOL_COUNT];
    size_t fates[FATE_COUNT];

    /* The file and the rule at hand. */
    const char *root; /* where its own paths start */
    bool root_is_guess;
    enum stance stance;
    const struct spot *spot;
};

/* draft.c: each rule ends in exactly one report. */
void report(struct import *import, enum fate fate, const char *format, ...) PRINTF(3, 4);
void draft_list(struct import *import, const char *key, const char *text);
void draft_item(struct import *import, enum tool_id tool, bool approval, json_t *item);
void draft_finish(struct import *import);

/* paths.c: `path` is a pattern that starts with "./", "~/" or "//", or else matches anywhere. */
char *paths_from(const struct import *import, const char *root, const char *rest);
char *paths_literal(const struct import *import, const char *path); /* absolute; NULL for a glob */
void paths_import(struct import *import, const char *path, bool writes);

/* permissions.c and sandbox.c: the rules of import->stance. */
int permissions_import(struct import *import, const struct spot *permissions);
int sandbox_import(struct import *import, const struct spot *sandbox);
void hosts_import(struct import *import, const char *host, bool every_method);
