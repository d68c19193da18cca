/* --system: turns a command from the user's own state folder to the system broker's. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Takes the flag out of a command's arguments, if it is there, and prepares the process. Returns
 * how many are left. */
int system_take_flag(int argc, char **argv);

/* Whether the flag has made this process the service account, in its state folder. */
bool system_in_state_folder(void);

/* Makes root the system broker's account, in its state folder. Ends the process otherwise. */
void system_become_service(const char *command);
void system_become(uid_t uid, gid_t gid, const char *state); /* without asking the daemon */
