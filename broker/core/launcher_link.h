/* The broker's side of its socket to the launcher. Without the launcher there is no capsule, so
 * losing it ends the run. */
#pragma once

#include "broker/core/run.h"
#include "proto/launcher.pb-c.h"
#include "proto/wire.h"

struct launcher {
    int socket;
    Portero__Ready *ready;
    struct view_tree *trees; /* see view.c */
    size_t tree_count;
    bool handed_out_folder;
};

/* Sends the grant; then waits for the launcher's findings. */
void launcher_begin(struct run *run, int socket, Portero__Setup *setup);
int launcher_await(struct run *run, struct fault *fault);

/* Waits for the answer, which the caller frees. `fds` may be NULL. */
Portero__FromLauncher *launcher_ask(struct run *run, Portero__ToLauncher *order,
                                    struct wire_fds *fds, struct fault *fault);

/* Sends an order with one end of a new socket pair, and returns the other. */
int launcher_connect(struct run *run, Portero__ToLauncher *order, struct fault *fault);

#define ORDER(field, NAME, value)                                                               \
    (&(Portero__ToLauncher){.base = PROTOBUF_C_MESSAGE_INIT(&portero__to_launcher__descriptor), \
                            .body_case = PORTERO__TO_LAUNCHER__BODY_##NAME,                     \
                            .field = (value)})
