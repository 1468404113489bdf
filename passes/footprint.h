// The part of a tensor that a tile may touch.
#ifndef BF_PASSES_FOOTPRINT_H
#define BF_PASSES_FOOTPRINT_H

#include "compiler/plan.h"

// The first and the last position on each axis. It may hold more than is touched: a data-dependent index claims all
// of its range.
typedef struct bf_box {
  int64_t first[BF_MAX_RANK], last[BF_MAX_RANK];
} bf_box;

// One box for each tile of the operator. The caller frees them. `whole` takes no tile into account: every task
// computes all of a local.
bf_box *bf_footprints(const bf_op *op, const bf_node *node, const bf_index *index, bool whole);
bool bf_boxes_meet(const bf_box *a, const bf_box *b, int rank);

#endif
