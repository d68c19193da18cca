/* The profile that a run names, for its record and for the system broker. */
#pragma once

#include "proto/launch.pb-c.h"
#include "tools/grant/flags.h"

/* Every --profile, between commas; "default" if there is neither that nor a grant. */
void profile_name_own(Portero__Launch *launch, const struct grant_flags *given);

/* Ends the process if a flag would add to it, once the system broker has recorded that. */
void profile_name_system(Portero__Launch *launch, const struct grant_flags *given);
