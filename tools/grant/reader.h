/* What the files of the loader share, and nobody else needs. */
#pragma once

#include "broker/launcher/grant/build.h"
#include "broker/shared/field.h"
#include "tools/grant/misreading.h"

/* Every tool's name, each after a space. */
#define TOOL_NAME(id, handler, name, ...) " " name
#define TOOL_NAMES TOOL_TABLE(TOOL_NAME)

/* parse.c: adds one document to a grant, leaving `extends` to the caller. */
enum layer_kind {
    LAYER_AGENT,
    LAYER_BOUND, /* under `within` */
    LAYER_JAIL,
};
int grant_read(struct grant *grant, const struct field *object, enum layer_kind kind);
const char *field_name(const struct field *field); /* NULL after a fault */
int read_name(const struct field *object, const char *key, char **name);
int read_bases(const struct field *object, struct list *names); /* those under `extends` */
int read_word(const struct field *field, void *list);
/* Fails with what `misreading` says of the string at `field`, if that is anything. */
int check_meaning(const struct field *field, const char *text,
                  const char *(*misreading)(const char *));
int read_scope(const struct field *field, struct scope *scope, const struct grant_site *site);

/* entry.c */
int read_entry(const struct field *object, void *grant);

/* finish.c: once every layer is read. */
int grant_finish(struct grant *grant, struct fault *fault);
void add_missing(struct list *list, const struct list *more);
void limits_lower(struct limits *inner, const struct limits *outer);
