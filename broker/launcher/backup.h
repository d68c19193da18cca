/* What the launcher does so that a direct run can be undone. */
#pragma once

#include "broker/launcher/launcher.h"

void backup_begin(void); /* before any capsule; it only notes the time */

/* Before and after portero-backup is started. The first returns the socket to start it with. */
int backup_prepare(struct launcher_state *state, struct fault *fault);
int backup_connect(struct launcher_state *state, int broker, struct fault *fault);

/* After a layout or a point was added, and before any capsule has it. */
void backup_share_scopes(struct launcher_state *state);

/* These put into the change set what the worker cannot see: db.write, and a run with no witness. */
int backup_note_database(struct launcher_state *state, const char *path, struct fault *fault);
void backup_note_unwatched(struct launcher_state *state);

/* The run's change set, which is begun if need be. The descriptor is borrowed. */
int backup_set_folder(struct launcher_state *state, struct fault *fault);
