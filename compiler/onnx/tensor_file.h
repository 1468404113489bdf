// Reads a .pb file that holds one ONNX TensorProto.
#ifndef BF_COMPILER_ONNX_TENSOR_FILE_H
#define BF_COMPILER_ONNX_TENSOR_FILE_H

#include "base/memory.h"
#include "base/tensor.h"

// The data and *name ("" if the tensor has none) are in `arena`. `name` may be NULL. Errors name the path.
BF_MUST_USE bf_status bf_onnx_tensor_file_read(const char *path, bf_arena *arena, bf_tensor *out, const char **name);

#endif
