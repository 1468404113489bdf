// The rKernels that can run an operator, each with its predicted time.
#ifndef BF_KERNELDB_CATALOGUE_H
#define BF_KERNELDB_CATALOGUE_H

#include "compiler/plan.h"

// Shared memory, as kernels/task.cuh and kernels/rows.cuh lay it out: the task records, and a group's scratch.
enum { BF_BODY_SHARED = 1024, BF_GROUP_SHARED = 2048 };
// Where kernels/user.cuh starts a user's shared variables.
enum { BF_USER_SHARED = BF_BODY_SHARED + 128 };

// Each appends at least one candidate for an operator of its kind.
void bf_rows_candidates(const bf_plan *plan, bf_op *op, bf_kernels *out);
void bf_gemm_candidates(const bf_plan *plan, bf_op *op, bf_kernels *out);
void bf_attention_candidates(const bf_plan *plan, bf_op *op, bf_kernels *out);
void bf_call_candidates(const bf_plan *plan, bf_op *op, bf_kernels *out);

// The most columns in a tile of the attention.
int64_t bf_attention_columns(const bf_op *op);

// The bytes of the first `count` of an operator's weight rows, for one row. Held weights come first in a body's memory.
int64_t bf_weight_row_bytes(const bf_op *op, size_t count);
// Where local `number` starts in shared memory. The number of locals gives their end.
int64_t bf_local_offset(const bf_op *op, const bf_kernel *kernel, size_t number);
// How many elements a thread takes at once, of `extent` that it reads or writes in `exprs`.
int bf_vector_width(const bf_plan *plan, const bf_op *op, const bf_exprs *exprs, uint64_t vars, int64_t extent);

#endif
