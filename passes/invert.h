// Inverts index maps.
#ifndef BF_PASSES_INVERT_H
#define BF_PASSES_INVERT_H

#include "compiler/rewrite.h"

// Finds the position in `space` at which `offset`, an index over its output axes, equals `value`. It handles any mix of
// reshapes and transposes. True only if the result is proven right and in bounds.
bool bf_invert(bf_graph *graph, const bf_shape *space, bf_expr offset, bf_expr value, bf_index *position);

#endif
