// Evaluates a sum of products as a blocked matrix product.
#ifndef BF_COMPILER_EVALUATE_CONTRACT_H
#define BF_COMPILER_EVALUATE_CONTRACT_H

#include "compiler/evaluate/sweep.h"

// Whether the node is a sum of products in which each factor is used several times.
bool bf_contraction_pays(const bf_node *node);
// Writes such a node to `data`. Terms are added in the order of the reduced axes, so blocking changes no result.
BF_MUST_USE bf_status bf_contraction_write(const bf_node *node, const bf_data_finder *finder, bf_index_fault *fault,
                                           void *data);

#endif
