/* An outcome as the acta spells it, and back from either spelling. */
#pragma once

#include "proto/outcome.h"

const char *outcome_in_acta(Outcome outcome); /* "fuera de alcance" */
Outcome outcome_from_name(const char *name);  /* either spelling; OUTCOME_NONE if unknown */
