/* The command-line flags that choose profiles and add to a grant, for every command that takes
 * them. Values are only collected here, and checked when their layer is read. */
#pragma once

#include <getopt.h>

#include "broker/shared/document.h"

/* What getopt_long() returns for them. No short option has such a value. */
enum grant_flag {
    FLAG_READ = 0x1000,
    FLAG_WRITE,
    FLAG_WEB,
    FLAG_CONNECT,
    FLAG_PORT,
    FLAG_ENV,
    FLAG_ASK,
    FLAG_HOME,
    FLAG_KEEP,
    FLAG_PROFILE,
    FLAG_END,
};

/* Rows for a table of `struct option`: the flags that name something to reach, and all of them. */
/* clang-format off */
#define GRANT_TARGET_OPTIONS \
    {"read", required_argument, NULL, FLAG_READ}, \
    {"write", required_argument, NULL, FLAG_WRITE}, \
    {"web", required_argument, NULL, FLAG_WEB}, \
    {"connect", required_argument, NULL, FLAG_CONNECT}
#define GRANT_OPTIONS \
    GRANT_TARGET_OPTIONS, \
    {"port", required_argument, NULL, FLAG_PORT}, \
    {"env", required_argument, NULL, FLAG_ENV}, \
    {"ask", required_argument, NULL, FLAG_ASK}, \
    {"home", required_argument, NULL, FLAG_HOME}, \
    {"keep", required_argument, NULL, FLAG_KEEP}, \
    {"profile", required_argument, NULL, FLAG_PROFILE}
/* clang-format on */

#define GRANT_OPTIONS_HELP                                                                       \
    "  --profile NAME             a shipped grant, or one in ~/.config/portero/profiles; "       \
    "several\n"                                                                                  \
    "                             add up, as in --profile claude --profile npm\n"                \
    "  --read PATH                also grant reading PATH\n"                                     \
    "  --write PATH               also grant reading and writing PATH\n"                         \
    "  --web HOST                 also grant web.get on HOST\n"                                  \
    "  --connect HOST:PORT        also grant net.connect to it, or to unix:PATH\n"               \
    "  --port [HOST_PORT:]PORT    publish the capsule's PORT on the host's loopback\n"           \
    "  --env NAME[=VALUE]         pass a variable in, or set it\n"                               \
    "  --home NAME                keep the home between runs, under this name\n"                 \
    "  --keep WHAT                store content too: conversation, requests, sources; or none\n" \
    "  --ask TOOL                 ask a person about what is out of TOOL's scope\n"

/* Starts zeroed. */
struct grant_flags {
    struct list values[FLAG_END - FLAG_READ];
};

void grant_flags_free(struct grant_flags *flags);

/* Takes what getopt_long() returned. False if it is none of these flags. */
bool grant_flags_take(struct grant_flags *flags, int option, const char *value);

const struct list *grant_flag_values(const struct grant_flags *flags, enum grant_flag flag);
const char *grant_flag_name(enum grant_flag flag); /* without the dashes */

/* The name of the first flag given that adds to a grant, which --profile does not; or NULL. */
const char *grant_flags_first_addition(const struct grant_flags *flags);

/* What one such flag adds, as a grant's JSON. The caller releases it. */
json_t *grant_flag_layer(const struct grant_flags *flags, enum grant_flag flag);

/* Whether a capsule always has its own value for the variable, given as NAME or NAME=VALUE. */
bool variable_is_capsules_own(const char *variable);
