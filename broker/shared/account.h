/* Accounts by /etc/passwd alone, for a confined process, which cannot load the name services. */
#pragma once

#include <sys/types.h>

char *account_name(uid_t uid); /* NULL if it has none */
