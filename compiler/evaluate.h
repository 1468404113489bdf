// The reference evaluator. It computes each node in float64 (integers exactly) and rounds once, to the node's dtype.
#ifndef BF_COMPILER_EVALUATE_H
#define BF_COMPILER_EVALUATE_H

#include "compiler/graph.h"

// The values of a node that `is_constant`, computed on first use and kept in node->data for the life of the graph.
// Fails if memory runs out or a checked index is out of range.
BF_MUST_USE bf_status bf_node_data(bf_graph *graph, bf_node *node, bf_tensor *out);

// Writes the values of a node that `is_constant` to `data`, row-major, and does not keep them. For packing weights.
BF_MUST_USE bf_status bf_node_write(bf_graph *graph, bf_node *node, void *data);

// Runs the graph on one tensor for each of its inputs. Fills one tensor for each output, with data in `arena`.
BF_MUST_USE bf_status bf_graph_evaluate(bf_graph *graph, const bf_tensor *inputs, bf_arena *arena, bf_tensor *outputs);

#endif
