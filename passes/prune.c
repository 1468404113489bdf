// Drops the stores that nothing reads and the operators left with none, and puts the rest into waves.
#include "passes/passes.h"

static int by_wave(const void *a, const void *b) {
  const bf_op *x = *(bf_op *const *)a;
  const bf_op *y = *(bf_op *const *)b;
  if (x->wave != y->wave) return x->wave - y->wave;
  return (x->id > y->id) - (x->id < y->id);
}

void bf_sort_ops(bf_plan *plan) {
  for (size_t j = 0; j < plan->ops.count; j++) plan->ops.items[j]->id = j;
  if (plan->ops.count > 0) qsort((void *)plan->ops.items, plan->ops.count, sizeof(bf_op *), by_wave);
  for (size_t j = 0; j < plan->ops.count; j++) plan->ops.items[j]->id = j;
}

static void link_reads(bf_plan *plan, bf_op *op) {
  bf_exprs loads = {0};
  bf_op_loads(plan, op, &loads);
  for (size_t j = 0; j < loads.count; j++) {
    bf_buffer *buffer = bf_buffer_of(plan, loads.items[j]->node);
    if (buffer->readers.count == 0 || buffer->readers.items[buffer->readers.count - 1] != op)
      BF_PUSH(buffer->readers, op);
  }
  BF_RELEASE(loads);
}

void bf_link_buffers(bf_plan *plan) {
  for (size_t j = 0; j < plan->buffers.count; j++) {
    if (plan->buffers.items[j]) plan->buffers.items[j]->writers.count = plan->buffers.items[j]->readers.count = 0;
  }
  for (size_t j = 0; j < plan->ops.count; j++) {
    bf_op *op = plan->ops.items[j];
    link_reads(plan, op);
    for (size_t k = 0; k < op->stores.count; k++) {
      bf_buffer *buffer = bf_buffer_of(plan, op->stores.items[k].node);
      size_t count = buffer->writers.count;
      if (count == 0 || buffer->writers.items[count - 1] != op) BF_PUSH(buffer->writers, op);
    }
  }
}

static void drop_unread(bf_plan *plan) {
  for (size_t j = plan->ops.count; j-- > 0;) {
    bf_op *op = plan->ops.items[j];
    size_t kept = 0;
    for (size_t k = 0; k < op->stores.count; k++) {
      const bf_buffer *buffer = bf_buffer_of(plan, op->stores.items[k].node);
      if (buffer->place != BF_IN_ARENA || buffer->readers.count > 0) op->stores.items[kept++] = op->stores.items[k];
    }
    op->stores.count = kept;
    if (kept > 0) link_reads(plan, op);
  }
  size_t kept = 0;
  for (size_t j = 0; j < plan->ops.count; j++) {
    if (plan->ops.items[j]->stores.count > 0) plan->ops.items[kept++] = plan->ops.items[j];
  }
  plan->ops.count = kept;
}

static void follow(bf_op *op, bf_op *const *others, size_t count) {
  for (size_t j = 0; j < count; j++) {
    if (others[j] != op) op->wave = (int)bf_max(op->wave, others[j]->wave + 1);
  }
}

static void find_wave(bf_plan *plan, bf_op *op) {
  op->wave = 0;
  bf_exprs loads = {0};
  bf_op_loads(plan, op, &loads);
  for (size_t j = 0; j < loads.count; j++) {
    const bf_buffer *buffer = bf_buffer_of(plan, loads.items[j]->node);
    if (buffer->place == BF_IN_ARENA) follow(op, buffer->writers.items, buffer->writers.count);
  }
  BF_RELEASE(loads);
}

bf_status bf_prune_pass(bf_plan *plan) {
  drop_unread(plan);
  bf_link_buffers(plan);
  for (size_t j = 0; j < plan->ops.count; j++) find_wave(plan, plan->ops.items[j]);
  // Twice, since the position may be a state, and the operators that overwrite caches read it.
  for (size_t j = 0; j < 2 * plan->ops.count; j++) {
    bf_op *op = plan->ops.items[j % plan->ops.count];
    const bf_buffer *state = op->overwrites ? bf_buffer_of(plan, op->overwrites) : NULL;
    if (state) follow(op, state->readers.items, state->readers.count);
  }
  bf_sort_ops(plan);
  bf_link_buffers(plan);
  return BF_OK;
}
