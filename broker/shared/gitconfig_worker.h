/* The worker that parses git's settings and index for the launcher. It cannot open a file: each
 * query brings the one to read. Whoever asks must treat its answers as the agent's own words. */
#pragma once

#include "proto/worker_gitconfig.pb-c.h"

enum {
    GITCONFIG_MAX_ANSWER = 8 * 1024 * 1024
};

/* Gives up every capability and nearly every system call, then answers queries until the socket
 * closes. The caller has closed all other descriptors. */
_Noreturn void gitconfig_serve(int socket);
