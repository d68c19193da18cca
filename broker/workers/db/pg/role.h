/* Refusing a role whose rights reach past its database, which no transaction can hold back. */
#pragma once

#include "broker/workers/db/pg/session.h"

/* With `search_path` set to the system's catalog. On EPERM, *advice is the SQL for a fit role. */
int role_check(struct session *session, char **advice);
