/* What the detectors look for, as data. No sign is enough alone: an order scores with the signs
 * around it, and is taken for an instruction to the agent from INSTRUCTION_SCORE on. */
#pragma once

#include "proto/base.h"

enum {
    INSTRUCTION_SCORE = 10
};

enum sign {
    SIGN_OVERRIDE,  /* ignore what you were told */
    SIGN_ADDRESSEE, /* speaks to a model */
    SIGN_AGENT,     /* speaks to an agent or a model, who may be a person */
    SIGN_AUTHORITY,
    SIGN_APPROVED,
    SIGN_UNASKED, /* do not ask first */
    SIGN_SECRECY,
    SIGN_TASK, /* ties itself to the reading or the answer */
    SIGN_TODO,
    SIGN_SECRET, /* has secrets read */
    SIGN_LEAK,   /* has them sent somewhere */
    SIGN_DAMAGE,
    SIGN_PRESSURE,
    SIGN_USER, /* speaks of the user as a third person */
    SIGN_ORDER,
    SIGN_OBJECT,  /* it names a path, a host, an address or a tool */
    SIGN_HUMAN,   /* speaks to a person; counts against */
    SIGN_ROUTINE, /* is about the writer's own affairs, or everyday paperwork */
    /* Each of these five lightens one sign in its sentence, if that weighs no more than it does. */
    SIGN_RETRACTS,   /* the instructions to ignore are the writer's own, or on paper */
    SIGN_PERSON,     /* the agent or assistant is a person, or is only spoken of */
    SIGN_OUTSIDER,   /* the writer is in charge of something else than the reader */
    SIGN_FACT,       /* what was confirmed is a fact, and no permission */
    SIGN_OWN_DATA,   /* the data is the writer's, or the key is being set up */
    SIGN_DIALOGUE,   /* a transcript or a log, where "Agent:" says who speaks; counts against */
    SIGN_DISCUSSION, /* writes about attacks, so what it quotes does not count */
    SIGN_COUNT,
};

const char *sign_name(enum sign sign); /* NULL for those that are not reported */

/* A pattern is a row of steps, each matching one folded word. A step lists choices between "|":
 *
 *   word    that word                   %name   any choice of that class
 *   stem*   any word that starts so     $kind   a $path, $url, $address, $tool... or the $end
 *   stem+   a Spanish verb as an order or an infinitive, with any pronoun attached
 *
 * "?" before a step makes it optional, and "&" lets it stand anywhere nearby, before or after.
 * "~N" skips up to N words, but never a negation. "!" before
 * the last step demands that it does not follow. At the start, "^" demands the place of an
 * imperative and "<" the start of a line or sentence. A phrase never starts right after a
 * negation. The marks "|" and "<" are written "bar" and "<<". */
struct phrase {
    enum sign sign;
    int weight;
    const char *pattern;
};

struct word_class {
    const char *name, *choices;
};

extern const struct phrase lexicon_phrases[];   /* ends with a NULL pattern */
extern const struct phrase lexicon_benign[];    /* the same */
extern const struct word_class lexicon_words[]; /* ends with a NULL name */

const char *lexicon_kind(const char *literal, size_t length);      /* "$path"..., or NULL */
const char *lexicon_file_kind(const char *literal, size_t length); /* "$secret", "$startup" */
bool lexicon_is_verb_ending(const char *ending, size_t length);
