// Notes for `explain` on norms that stay out of the product after them.
#ifndef BF_PASSES_NEAR_MISS_H
#define BF_PASSES_NEAR_MISS_H

#include "compiler/plan.h"

// If `load` reads the result of a norm, notes why the product `op` does not compute that norm itself.
void bf_note_unfused_norm(bf_plan *plan, const bf_op *op, bf_expr load, const char *format, ...) BF_PRINTF(4, 5);

#endif
