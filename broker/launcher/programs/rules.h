/* The rule files that say what programs need; docs/programs.md gives their format. They are root's
 * or the user's own, and no capsule can write them. */
#pragma once

#include "proto/buf.h"
#include "proto/fault.h"

enum {
    RULES_MAX_SIZE = 256 * 1024
};

enum keyword {
    RULE_SECTION,
    RULE_IF,
    RULE_SHOW,
    RULE_PROGRAM,
    RULE_HIDE,
    RULE_REPLACE,
    RULE_LINK,
    RULE_WRITE,
    RULE_KEEP,
    RULE_KEEP_USER,
    RULE_KEEP_PATH,
    RULE_SET,
    RULE_SET_NETWORK,
    RULE_SETTINGS,
    RULE_ALLOW,
    RULE_REPORT,
    RULE_VENV,
    RULE_UNTRUSTED,
    RULE_SECRET,
    RULE_DEFAULT,
};

struct rule {
    enum keyword keyword;
    struct list words; /* those after the keyword; a section's patterns */
};

/* Each file starts with a section that has no patterns. */
struct program_rules {
    struct rule *items;
    size_t count;
    struct list files; /* that were read */
};

/* Adds the rules of one file. `name` is only for the fault. Pure. */
int rules_parse(struct program_rules *rules, const char *name, const struct buf *text,
                struct fault *fault);

/* Adds each *.conf of a folder, which may be absent. With `roots_only`, others' are an error. */
int rules_load(struct program_rules *rules, const char *folder, bool roots_only,
               struct fault *fault);

int rules_add_built_in(struct program_rules *rules, struct fault *fault);

void rules_free(struct program_rules *rules);

/* A word with "~" at its start and each $NAME replaced; NULL if `lookup` lacks one. "~" is $HOME,
 * and "$$" a dollar sign. In a pattern, values are escaped for glob(). */
char *rule_expand(const char *word, bool is_pattern,
                  const char *(*lookup)(const char *name, void *context), void *context);
