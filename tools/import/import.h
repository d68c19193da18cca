/* Turning Claude Code's settings, or the sandbox runtime's, into a grant. A settings file may come
 * with somebody else's repository, so nothing in it is trusted and every rule is reported. What
 * restricts may come out wider than it was written, and what allows only narrower. */
#pragma once

#include "broker/shared/field.h"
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

/* Where a setting takes one value, that of the later source wins. */
enum source {
    SOURCE_USER,
    SOURCE_PROJECT,
    SOURCE_LOCAL,
    SOURCE_MANAGED,
};

struct settings {
    char *name;
    json_t *document;
    enum source source;
    char *root; /* where its "/path" starts */
    bool root_is_guess, is_runtime;
};

/* What all the files amount to, for the settings that bear on other files' rules. */
struct merged {
    const struct settings *mode_file; /* whose defaultMode holds; NULL if none does */
    struct list folders;              /* additionalDirectories, absolute */
    bool managed_rules_only, managed_domains_only, managed_reads_only;
    bool sandbox_on, never_asks;
    bool blocks_reads, blocks_writes; /* outside the project and `folders` */
};

struct import {
    const struct grant_site *site;
    const struct grant *plain; /* with no rules but the built-in ones */
    struct settings *files;
    size_t file_count;
    struct merged merged;

    json_t *grant;
    json_t *entries; /* each under a key for its tool and whether it needs approval */
    json_t *except;  /* lists under "hosts" and "commands" */
    json_t *added; /* each item of the lists of `grant` and `entries`, under a key for its place */
    struct list denied_ports;
    struct list host_globs; /* of deny and ask rules that a grant cannot express */
    bool project_writable;
    bool ask_all[TOOL_COUNT];
    size_t fates[FATE_COUNT];

    /* The file and the rule at hand. */
    const struct settings *file;
    enum stance stance;
    const struct field *field;
    struct list differences;
};

/* settings.c: fills in import->files, from the names or else from where Claude Code looks. */
int settings_load(struct import *import, char **names, size_t count, struct fault *fault);
void settings_free(struct import *import);

/* merge.c */
void merge_settings(struct import *import);
/* Why Claude Code passes over the file's rules, or its additionalDirectories; NULL if it does not.
 */
const char *merge_ignores_rules(const struct import *import, const struct settings *file);
const char *merge_ignores_folders(const struct import *import, const struct settings *file);
void merge_report(struct import *import); /* on a setting that is no list of rules */

/* draft.c: each rule ends in exactly one report. A difference noted before it is added to it, and
 * turns "kept" into "changed". */
void report(struct import *import, enum fate fate, const char *format, ...) PRINTF(3, 4);
void report_difference(struct import *import, const char *text);
void draft_list(struct import *import, const char *key, const char *text);
void draft_item(struct import *import, enum tool_id tool, bool approval, json_t *item);
void draft_finish(struct import *import);

/* paths.c: `path` is a pattern that starts with "./", "~/" or "//", or else matches anywhere. */
char *paths_from(const struct import *import, const char *root, const char *rest);
char *paths_literal(const struct import *import, const char *path); /* absolute; NULL for a glob */
void paths_import(struct import *import, const char *path, bool writes); /* denies or allows */
bool paths_can_ask(const struct import *import, const char *path, bool writes);
void paths_add_scope(struct import *import, const char *path, bool writes);

/* globs.c. The first gives Claude Code's glob as a grant writes it, and sets `widened` where it has
 * no exact form. The second adds the patterns that match a path in every letter case. */
char *glob_translate(const char *glob, bool *widened);
void glob_add_spellings(struct list *patterns, const char *pattern);

/* One rule of import->stance: file_rules.c, command_rules.c and host_rules.c. */
void file_rule_import(struct import *import, const char *specifier, bool writes);
void command_rule_import(struct import *import, const char *specifier);
void host_rule_import(struct import *import, const char *host, bool every_method);
extern const char command_caveat[];

/* permissions.c and sandbox.c: all the rules of import->stance. */
int permissions_import(struct import *import, const struct field *permissions);
int sandbox_import(struct import *import, const struct field *sandbox);
