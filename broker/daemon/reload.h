/* Taking new settings while runs go on. A session has its own copy of those that it began with. */
#pragma once

#include "broker/daemon/config.h"

/* Loads the file and checks all that it names, and changes nothing on disk. */
int config_check(struct config *config, const char *path, struct fault *fault);

/* Logs what came of it. False if the file is refused, and `config` is then as it was. */
bool config_reload(struct config *config, const char *path);
