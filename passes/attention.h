// Recognises attention by what it computes, so exporters may spell it as they like.
#ifndef BF_PASSES_ATTENTION_H
#define BF_PASSES_ATTENTION_H

#include "compiler/plan.h"

// The operator for `node` if it is a product of V with a softmax, over keys, of any elementwise function of a product
// of Q with K. Else NULL. `last_product` gives for each node id the latest matrix product that the node depends on.
bf_op *bf_match_attention(bf_plan *plan, const bf_node *node, bf_node *const *last_product);
// Whether the heads are small enough for the kernel, with the operator's math.
bool bf_attention_fits(const bf_op *op);

#endif
