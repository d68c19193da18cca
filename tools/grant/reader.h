/* What the files of the loader share, and nobody else needs. */
#pragma once

#include "broker/launcher/grant/build.h"
#include "broker/shared/spot.h"
#include "tools/grant/misreading.h"

/* parse.c: adds one document to a grant, leaving `extends` to the caller. */
enum layer_kind {
    LAYER_AGENT,
    LAYER_BOUND, /* under `within` */
    LAYER_JAIL,
};
int grant_read(struct grant *grant, const struct spot *object, enum layer_kind kind);
int read_name(const struct spot *object, const char *key, char **name);
int read_word(const struct spot *spot, void *list);
/* Fails with what `misreading` says of the string at `spot`, if that is anything. */
int check_meaning(const struct spot *spot, const char *text,
                  const char *(*misreading)(const char *));
int read_scope(const struct spot *spot, struct scope *scope, const struct grant_site *site);

/* entry.c */
int read_entry(const struct spot *object, void *grant);

/* finish.c: once every layer is read. */
int grant_finish(struct grant *grant, struct fault *fault);
