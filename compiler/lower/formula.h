// Short forms for lowerings that build long scalar expressions.
#ifndef BF_COMPILER_LOWER_FORMULA_H
#define BF_COMPILER_LOWER_FORMULA_H

#include <inttypes.h>
#include <math.h>

#include "compiler/lower/build.h"

static inline bf_expr bf_and(bf_op *op, bf_expr a, bf_expr b) { return bf_binary(op->pool, BF_AND, a, b); }
static inline bf_expr bf_or(bf_op *op, bf_expr a, bf_expr b) { return bf_binary(op->pool, BF_OR, a, b); }
static inline bf_expr bf_not(bf_op *op, bf_expr a) { return bf_unary(op->pool, BF_NOT, a); }
static inline bf_expr bf_equal(bf_op *op, bf_expr a, bf_expr b) { return bf_binary(op->pool, BF_EQ, a, b); }
static inline bf_expr bf_at_most(bf_op *op, bf_expr a, bf_expr b) { return bf_binary(op->pool, BF_LE, a, b); }
static inline bf_expr bf_smaller(bf_op *op, bf_expr a, bf_expr b) { return bf_binary(op->pool, BF_MIN, a, b); }
static inline bf_expr bf_larger(bf_op *op, bf_expr a, bf_expr b) { return bf_binary(op->pool, BF_MAX, a, b); }
static inline bf_expr bf_over(bf_op *op, bf_expr a, double b) { return bf_div(op, a, bf_like(op, a, b)); }
static inline bf_expr bf_below(bf_op *op, bf_expr a, double b) { return bf_less(op, a, bf_like(op, a, b)); }
static inline bf_expr bf_limit(bf_op *op, bf_expr a, double low, double high) {
  return bf_smaller(op, bf_larger(op, a, bf_like(op, a, low)), bf_like(op, a, high));
}
static inline bf_expr bf_is_nan(bf_op *op, bf_expr a) {
  return bf_dtype_is_float(a->type) ? bf_not(op, bf_equal(op, a, a)) : bf_bool(op->pool, false);
}
// `a` where the condition holds, and the number elsewhere.
static inline bf_expr bf_where(bf_op *op, bf_expr condition, bf_expr a, double otherwise) {
  return bf_select(op->pool, condition, a, bf_like(op, a, otherwise));
}
// a * scale + b, on indices.
static inline bf_expr bf_strided(bf_op *op, bf_expr a, int64_t scale, bf_expr b) {
  return bf_add(op, bf_affine(op->pool, a, scale, 0), b);
}

// node[index] in the compute type of `dtype`, without rounding to 16 bits.
static inline bf_expr bf_load_as(bf_op *op, bf_dtype dtype, bf_node *node, const bf_index *index) {
  return bf_cast(op->pool, bf_compute_type(dtype), bf_load(op->graph, node, index));
}
// `index` with another position along one axis.
static inline bf_index bf_moved(const bf_index *index, int axis, bf_expr position) {
  bf_index moved = *index;
  moved.at[axis] = position;
  return moved;
}
// The same as a load.
static inline bf_expr bf_load_moved(bf_op *op, bf_node *node, const bf_index *index, int axis, bf_expr position) {
  const bf_index moved = bf_moved(index, axis, position);
  return bf_load(op->graph, node, &moved);
}

// The narrowest type for tensors of positions in [-limit, limit]. GPUs have no 64-bit integer units.
static inline bf_dtype bf_position_type(int64_t limit) { return limit < INT32_MAX ? BF_I32 : BF_I64; }

// The product of the dimensions [first, last) of a shape that has elements.
static inline int64_t bf_dims_product(const bf_shape *shape, int first, int last) {
  int64_t product = 1;
  for (int i = first; i < last; i++) product *= shape->dims[i];
  return product;
}

#endif
