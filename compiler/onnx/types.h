// The element types of TensorProto.DataType, with those that are no bf_dtype.
#ifndef BF_COMPILER_ONNX_TYPES_H
#define BF_COMPILER_ONNX_TYPES_H

#include "base/tensor.h"

const char *bf_onnx_type_name(int64_t type);
// The same type as a bf_dtype, or 0.
bf_dtype bf_onnx_dtype(int64_t type);
// The same, as a check.
BF_MUST_USE bf_status bf_onnx_require_dtype(int64_t type, bf_dtype *out);

// The width of a narrow type, which constants may have and which is widened on reading. 0 for any other type.
int bf_narrow_bits(int64_t type);
bf_dtype bf_narrow_widened_type(int64_t type);
// Unpacks `count` elements of a narrow type.
void bf_narrow_widen(int64_t type, const uint8_t *packed, int64_t count, void *out);

#endif
