// One operation of an expression over a run of elements.
#ifndef BF_COMPILER_EVALUATE_STEP_H
#define BF_COMPILER_EVALUATE_STEP_H

#include "compiler/evaluate/sweep.h"

// Compiles a function for AVX2 as well, to be picked when the program loads. No result depends on which one runs.
#ifdef __x86_64__
#define BF_ALSO_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define BF_ALSO_AVX2
#endif

// Beyond those of bf_expr_op.
enum { BF_STEP_SPREAD = BF_LE + 1, BF_STEP_ADD_SCALED };

// out[i] = op(in[0][i], in[1][i], in[2][i]), with these exceptions:
//   BF_STEP_SPREAD      in[0][0]
//   BF_STEP_ADD_SCALED  in[0][i] + in[1][i] * scale
//   BF_LOAD             data[in[1][i] + in[2][0]] where in[0][i] holds; in[0] is NULL if it always does
typedef struct bf_step {
  int op;
  bf_expr expr;
  bf_scalar *out;
  const bf_scalar *in[3];
  int64_t scale;
  const void *data;
} bf_step;

void bf_step_run(const bf_step *step, int64_t count, bf_index_fault *fault);

// Rounds or wraps `values` to `dtype`, and writes them from element `first` of `data` on.
void bf_store_run(bf_dtype dtype, void *data, int64_t first, const bf_scalar *values, int64_t count);
// Combines `total` with each of `values` in turn.
bf_scalar bf_combine_run(bf_expr_op combine, bf_dtype type, bf_scalar total, const bf_scalar *values, int64_t count);

#endif
