/* Whose rights the broker acts with. It has no capabilities on the host, only a choice of ids. */
#pragma once

#include "broker/core/run.h"

/* Under the daemon, first of all. The caller's ids are never the real or saved ones, which would
 * let the caller send signals; so the choice stays a capability, in a namespace with no other user.
 */
void rights_serve(uid_t caller_uid, gid_t caller_gid);

/* Gives up every capability, keeping the ids that the functions below need. */
void rights_settle(struct run *run, uid_t capsule_uid, gid_t capsule_gid);

/* Between these two, paths are opened with the rights of whoever started the run, rather than the
 * broker's own. */
void run_rights_enter(struct run *run);
bool tracer_rights_differ(void); /* so that entering them has a price */
void run_rights_leave(struct run *run);

/* The same for the capsule's own rights, which its scopes need. They differ from the caller's only
 * under root. */
void capsule_rights_enter(struct run *run);

/* Cheaper forms of that, which change only the uid. One is for reading within a granted scope,
 * where root's own group may stay. The other is for looking into the capsule's processes, as the
 * owner of their user namespace. */
void reader_rights_enter(struct run *run);
void tracer_rights_enter(struct run *run);
