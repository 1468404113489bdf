// The ONNX reader and the importer, with every operator's lowering.
#include "compiler/onnx/describe.h"
#include "compiler/onnx/import.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *path = bf_fuzz_file(data, size);
  bf_description model = {0};
  bf_options options = {0};
  if (bf_fuzz_accepted(bf_describe(path, &model)))
    for (size_t i = 0; i < model.unbound_dims.count; i++)
      BF_PUSH(options.dims, (bf_dim_option){model.unbound_dims.items[i], 2});
  bf_graph graph;
  bf_graph_init(&graph);
  if (bf_fuzz_accepted(bf_import(path, &options, &graph))) {
    for (size_t i = 0; i < graph.nodes.count; i++) {
      const bf_node *node = graph.nodes.items[i];
      if (bf_shape_count(&node->shape) < 0) abort();
      if (node->data) bf_fuzz_touch(node->data, bf_tensor_bytes(&(bf_tensor){node->dtype, node->shape, NULL}));
    }
  }
  bf_graph_free(&graph);
  BF_RELEASE(options.dims);
  bf_description_free(&model);
  return 0;
}
