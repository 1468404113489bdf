// Nodes that call a user's kernel. One output is the node itself. Several lie in it end to end, and are views of it.
#ifndef BF_COMPILER_CALL_H
#define BF_COMPILER_CALL_H

#include "compiler/graph.h"
#include "compiler/user_kernel.h"

// `inputs` have the kernel's shapes. `references` is NULL, or has for each output a node with the same values, which
// the reference evaluator computes instead. Fills `outputs`. The kernel must outlive the graph.
void bf_call_kernel(bf_graph *graph, const bf_user_kernel *kernel, bf_node *const *inputs, bf_node *const *references,
                    bf_node **outputs);

// The element of the node at which an output starts. The number of outputs gives their end.
int64_t bf_call_output_start(const bf_user_kernel *kernel, int output);

#endif
