// What the constructors of expressions share. Other code uses compiler/expr.h.
#ifndef BF_COMPILER_INTERN_H
#define BF_COMPILER_INTERN_H

#include "compiler/expr.h"

// The fields of an expression that its maker chooses.
typedef struct bf_expr_parts {
  bf_expr_op op;
  bf_dtype type;
  bf_scalar value;
  int64_t min, max;
  struct bf_node *node;
  const int64_t *scales;  // NULL, or one for each argument
  int arg_count;
  const bf_expr *args;
} bf_expr_parts;

// The pool's one expression with these parts. Nothing is simplified.
bf_expr bf_intern(bf_pool *pool, const bf_expr_parts *parts);

// bf_binary on indices.
bf_expr bf_index_binary(bf_pool *pool, bf_expr_op op, bf_expr a, bf_expr b);
// bf_to_index, checked where `check` holds.
bf_expr bf_to_index_if(bf_pool *pool, bf_expr integer, int64_t min, int64_t max, bf_expr check);

#endif
