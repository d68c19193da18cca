/* The command line of `portero run`, as a launch. */
#pragma once

#include "proto/fault.h"
#include "proto/launch.pb-c.h"
#include "tools/grant/flags.h"

struct run_options {
    Portero__Launch launch;
    struct grant_flags flags;
    int status_fd; /* -1 without --status-fd */
    bool quiet, system, has_grant, has_cacert;
};

/* Ends the process with 125 if anything is wrong, and with 0 after --help. */
void run_options_parse(struct run_options *options, int argc, char **argv);

/* Puts the loaded grant into the launch, unless the system broker is to load it. */
int run_options_load_grant(struct run_options *options, struct fault *fault);
