/* Writing what a command made to --output, or to stdout. */
#pragma once

#include "tools/record/common.h"

typedef int output_writer(void *context, FILE *out, struct fault *fault);

/* A new file is its owner's alone, and is on disk when this returns 0. */
int save_output(const struct arguments *arguments, output_writer *write, void *context,
                struct fault *fault);
