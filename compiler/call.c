#include "compiler/call.h"

enum { OUTPUT_ALIGNMENT = 4 };  // in elements, for float4

int64_t bf_call_output_start(const bf_user_kernel *kernel, int output) {
  int64_t start = 0;
  for (int j = 0; j < output; j++) start += bf_round_up(bf_shape_count(&kernel->outputs[j]), OUTPUT_ALIGNMENT);
  return start;
}

void bf_call_kernel(bf_graph *graph, const bf_user_kernel *kernel, bf_node *const *inputs, bf_node *const *references,
                    bf_node **outputs) {
  const int count = kernel->output_count;
  const bf_shape shape = count == 1 ? kernel->outputs[0] : (bf_shape){1, {bf_call_output_start(kernel, count)}};
  if (references) references = bf_arena_copy(&graph->arena, (const void *)references, count * sizeof(bf_node *));
  bf_node *call = outputs[0] = bf_call_node(graph, kernel, &shape, inputs, (size_t)kernel->input_count, references);
  for (int j = 0; count > 1 && j < count; j++) {
    const bf_index axes = bf_output_axes(&graph->pool, &kernel->outputs[j]);
    const bf_expr offset = bf_flatten(&graph->pool, &axes, &kernel->outputs[j]);
    const bf_index at = {1, {bf_affine(&graph->pool, offset, 1, bf_call_output_start(kernel, j))}};
    outputs[j] = bf_map(graph, BF_F32, &kernel->outputs[j], bf_load(graph, call, &at));
  }
}
