// Recognises attention by what it computes, so exporters may spell it as they like.
#ifndef BF_PASSES_ATTENTION_H
#define BF_PASSES_ATTENTION_H

#include "compiler/plan.h"

// The operator for `node` if it is a product of V with a softmax, over keys, of any elementwise function of a product
// of Q with K. Else NULL. `last_product` gives for each node id the latest matrix product that the node depends on.
// If a softmax lies between the two products, sets miss->node to it, and miss->reason to what did not match.
bf_op *bf_match_attention(bf_plan *plan, const bf_node *node, bf_node *const *last_product, bf_near_miss *miss);
// Why the heads are too large for the kernel, with the operator's math, or NULL if they fit.
const char *bf_attention_misfit(bf_plan *plan, const bf_op *op);

// `value` without any last casts between float types.
bf_expr bf_without_rounding(bf_expr value);
// The positive constant that `score` multiplies the accumulator by, if that is all it does. Else 0.
double bf_score_factor(const bf_plan *plan, bf_expr score);
// Moves such a constant to the operator's score_factor, where it costs no instruction.
void bf_hoist_score_factor(bf_plan *plan, bf_op *op);

#endif
