// What each operation of compiler/expr.h computes on the host. Floats of every type compute in float64.
#ifndef BF_COMPILER_SCALAR_H
#define BF_COMPILER_SCALAR_H

#include "compiler/expr.h"

// A unary or binary operation on operands of `type`. A unary one ignores `b`.
bf_scalar bf_scalar_apply(bf_expr_op op, bf_dtype type, bf_scalar a, bf_scalar b);
bf_scalar bf_scalar_cast(bf_dtype to, bf_dtype from, bf_scalar a);
bf_scalar bf_scalar_bitcast(bf_dtype to, bf_dtype from, bf_scalar a);
// What a reduction by BF_ADD, BF_MUL, BF_MIN or BF_MAX gives over no elements.
bf_scalar bf_scalar_identity(bf_expr_op op, bf_dtype type);
// The operation's name in the text IR. The device function is "bf_" and this name.
const char *bf_expr_op_name(bf_expr_op op);

#endif
