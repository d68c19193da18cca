/* The user's list of MCP servers, less what may be a credential. */
#pragma once

#include "broker/shared/document.h"
#include "broker/shared/leak.h"

#define SETTINGS_MAX_SIZE (32 * MIB)
#define SERVERS_BROUGHT \
    "porteroServers" /* in an agent's settings: the names that a run put there */

struct server_filter {
    const struct leak_rules *rules;
    struct list left_out; /* "SERVER", or "SERVER's KEY" */
};

/* Copies each member of the object `from` into `to`. */
void servers_copy_json(json_t *to, json_t *from, struct server_filter *filter);

/* Copies each table [KEY.NAME] of a TOML file. */
void servers_copy_toml(struct buf *to, const char *from, const char *key,
                       struct server_filter *filter);
