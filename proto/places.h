/* Where Portero's own files are, on the host and in a capsule. */
#pragma once

#include "proto/fault.h"

#define SITE_POLICY "/etc/portero/site.json"
#define CAPSULE_FOLDER "/run/portero"
#define CAPSULE_SOCKET CAPSULE_FOLDER "/broker.sock"
#define CAPSULE_LISTENER_FORMAT CAPSULE_FOLDER "/listener-%zu.sock"
#define CAPSULE_BIN CAPSULE_FOLDER "/bin"    /* portero; on the PATH */
#define CAPSULE_LIB CAPSULE_FOLDER "/lib"    /* PREFIX/lib/portero; libportero.so.0 */
#define CAPSULE_PYTHON CAPSULE_LIB "/python" /* on the PYTHONPATH */
#define CAPSULE_NODE CAPSULE_LIB "/node"     /* on the NODE_PATH */
#define CAPSULE_CA CAPSULE_FOLDER "/ca.pem"  /* the certificates that the capsule trusts */

#define PROXY_ADDRESS "127.0.0.1"
#define WEB_ADDRESS "127.80.0.1"   /* which web hosts share */
#define TUNNEL_NETWORK "127.80.1." /* an address for each host of net.connect */
#define PROXY_PORT 18807

#define SYSTEM_SEARCH_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* The folders of the system's programs, which every sandbox sees read-only. Ends with NULL. */
extern const char *const system_folders[];
bool place_is_system(const char *path);

/* A path below the folder that holds bin/ and libexec/, be it build/ or the install prefix. */
char *place_installed(const char *relative);

/* The executable of a role, such as "broker". */
char *place_role(const char *role);

/* What mends an errno that was met in the state folder, as "; do this", or "" if nothing is known.
 */
const char *place_advice(int error);

/* Opens the state folder, first making it with mode 0700. It must belong to this user alone. */
int place_open_state(const char *path, struct fault *fault);

/* Opens a folder of the state folder, first making it with mode 0700. */
int place_open_folder(int state, const char *name, struct fault *fault);
