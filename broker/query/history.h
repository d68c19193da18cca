/* Whether a store still holds what a reader saw in it earlier. */
#pragma once

#include "broker/query/proof.h"
#include "broker/query/reader.h"

/* 1 if the store's first `tree.size` records have that root, whether pruned or not; 0 if they do
 * not; -1 with the fault set. */
int reader_has_tree(struct reader *reader, struct checkpoint tree, struct fault *fault);
