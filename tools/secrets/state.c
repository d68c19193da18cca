#include "tools/secrets/state.h"

#include <fcntl.h>
#include <signal.h>

#include "proto/lockdown.h"
#include "proto/surroundings.h"

int state_open_existing(const char *path, struct fault *fault)
{
    AUTO_FREE char *chosen = path ? xstrdup(path) : place_state(fault);

    lockdown_memory();
    signal(SIGPIPE, SIG_DFL);
    if (!chosen) {
        fault->code = ENOENT;
        return -1;
    }
    int state = open(chosen, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (state < 0)
        fault_set(fault, path ? 0 : errno, "cannot open the state folder %s", chosen);
    return state;
}
