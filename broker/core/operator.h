/* The operator socket of a run. */
#pragma once

#include "broker/core/run.h"

/* Takes its name away, after the run's last record: a run with neither would count as killed. */
void operator_withdraw(struct run *run);
