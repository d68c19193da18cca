/* `portero secret set`. */
#pragma once

#include "proto/secret.pb-c.h"

int secret_set(int argc, char **argv);
extern const char secret_usage[];

/* Its hosts and caps, for the record. Neither a value nor a command is among them. */
char *secret_terms(const Portero__Secret *settings);
