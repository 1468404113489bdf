// Recognises matrix products by what they compute, whichever operator they came from.
#ifndef BF_PASSES_CONTRACTION_H
#define BF_PASSES_CONTRACTION_H

#include "compiler/plan.h"

// A sum of a * b, where `a` is the same for all columns and `b` for all rows. If one of them is constant, it is `b`.
typedef struct bf_contraction {
  bf_expr a, b;  // loads
  uint64_t row_axes, column_axes;
  int64_t rows, columns, depth;
} bf_contraction;

// Whether `node` is a sum of load * load in float32. `out` may be NULL.
bool bf_contraction_of(const bf_node *node, bf_contraction *out);
// The same, and an operand is used more than once: a matrix times a matrix or a vector.
bool bf_is_matrix_product(const bf_node *node);
// Whether the product has the size for tensor cores.
bool bf_fits_tensor_cores(const bf_contraction *product);

// The math for operands of these types, at the plan's precision.
bf_math bf_math_for(const bf_plan *plan, const bf_dtype *dtypes, size_t count);
// The 16-bit type that the plan's precision narrows to, or BF_F32.
bf_dtype bf_narrow_dtype(const bf_plan *plan);
// Whether `node` can be held as `dtype`: it is no constant, or none of its finite values would become infinite.
BF_MUST_USE bf_status bf_constant_fits(bf_plan *plan, bf_node *node, bf_dtype dtype, bool *fits);

// The axes of `shape` that have more than one element.
uint64_t bf_varying_axes(const bf_shape *shape);
// The product of the dimensions in `axes`. Bits past the rank are ignored.
int64_t bf_axes_extent(const bf_shape *shape, uint64_t axes);

#endif
