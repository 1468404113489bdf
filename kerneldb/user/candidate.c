// A user's kernel as an rKernel. Its time is predicted from its tensors' sizes alone.
#include "compiler/user_kernel.h"
#include "kerneldb/catalogue.h"
#include "kerneldb/cost.h"

void bf_call_candidates(const bf_plan *plan, bf_op *op, bf_kernels *out) {
  double elements = (double)op->columns;
  for (int j = 0; j < op->user->input_count; j++) elements += (double)bf_shape_count(&op->user->inputs[j]);
  const double bytes = elements * sizeof(float) / (double)op->batches;
  BF_PUSH(*out, (bf_kernel){.rows = 1,
                            .columns = op->columns,
                            .tasks = op->batches,
                            .shared_bytes = BF_USER_SHARED + op->user->shared_bytes,
                            .task_us = 2 * BF_LOAD_US + bytes / bf_rates_for(plan, op->batches).l2_bytes});
}
