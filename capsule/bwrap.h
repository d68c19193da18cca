/* Running one of Portero's programs under bubblewrap, and explaining why that failed. */
#pragma once

#include "proto/fault.h"
#include "proto/places.h"
#include "proto/spawn.h"

/* The first bwrap on `search_path` that `is_safe`, which may be NULL, accepts. */
char *bwrap_find(const char *search_path, bool (*is_safe)(const char *path, void *context),
                 void *context, struct fault *fault);

/* Starts an argv: new namespaces but for the network's, no capabilities, and the system's programs
 * read-only. */
void bwrap_begin(struct list *argv);
void bwrap_add(struct list *argv, ...) __attribute__((sentinel));

/* Whether the path is below /usr without being a system folder, as a project in /usr/src/app is. */
bool bwrap_shows_by_accident(const char *path);

/* Runs the program `role` with `socket` as descriptor 3 and `errors` as stderr. It is executed from
 * descriptor 4, because the sandbox's uid may have no way to its path. The content worker gets
 * portero-extract as descriptor 5 for the same reason. */
pid_t bwrap_spawn(const char *bwrap, struct list *argv, const char *role, int socket, int errors,
                  bool (*before_exec)(void *context), void *context, struct fault *fault);

/* Sets the fault from what bwrap printed: the cause and the narrowest fix. Returns -1. */
int bwrap_explain(const char *printed, struct fault *fault);

/* Why this host may refuse user namespaces, and the narrowest fix. */
const char *namespaces_advice(void);

#define MASKED_PROC_ADVICE                                                             \
    "Parts of /proc are covered, as they are in containers. Start the container with " \
    "--security-opt systempaths=unconfined (Docker) or --security-opt unmask=/proc/* (Podman)"
