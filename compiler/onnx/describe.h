// What an ONNX file declares, found without lowering it or reading its weights.
#ifndef BF_COMPILER_ONNX_DESCRIBE_H
#define BF_COMPILER_ONNX_DESCRIBE_H

#include "base/memory.h"
#include "base/tensor.h"

typedef struct bf_declared_port {
  const char *name;
  const char *type;   // such as "float32", "string" or "sequence"
  bf_dtype dtype;     // 0 unless it is a tensor of a supported type
  const char *shape;  // such as "[batch, 3, ?]", or "unknown"; safe to print
  bool is_static;     // every dimension is a number
} bf_declared_port;

typedef struct bf_operator_use {
  const char *domain, *name;  // the domain is "" for ONNX's own
  size_t count;
  bool supported;
} bf_operator_use;

// Names are as the file has them, so quote them before printing.
typedef struct bf_description {
  bf_arena arena;
  const char *producer;
  int64_t ir_version;
  int opset;  // of ONNX's own domain
  size_t node_count, initializer_count;
  BF_VECTOR(bf_declared_port) inputs, outputs;  // inputs that have an initializer are left out
  BF_VECTOR(const char *) unbound_dims;         // the inputs' symbolic dimensions, each once
  BF_VECTOR(bf_operator_use) operators;         // that the outputs depend on, in subgraphs and functions too; sorted
} bf_description;

// The caller frees *out, after a failure too. Unsupported operators and unbound dimensions are no failure here.
// Only bf_import finds the remaining reasons to refuse a model, such as a shape that depends on data.
BF_MUST_USE bf_status bf_describe(const char *path, bf_description *out);
void bf_description_free(bf_description *description);

#endif
