#include "proto/surroundings.h"

#include "proto/path.h"
#include "proto/places.h"

bool place_is_capsule(void)
{
    return access(CAPSULE_SOCKET, F_OK) == 0;
}

char *place_state(struct fault *fault)
{
    const char *own = getenv("PORTERO_HOME"), *xdg = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");

    if (own && *own == '/')
        return xstrdup(own);
    if (own && *own) {
        AUTO_FREE char *cwd = getcwd(NULL, 0);
        if (cwd)
            return path_join(cwd, own);
    } else if (xdg && *xdg == '/') {
        return path_join(xdg, "portero");
    } else if (home && *home == '/') {
        return path_join(home, ".local/state/portero");
    }
    fault_set(fault, 0, "no state folder: set HOME or PORTERO_HOME to an absolute path");
    return NULL;
}
