// The text form of a plan.
#include <inttypes.h>

#include "compiler/plan.h"
#include "compiler/print.h"

enum { DESCRIBED_NODES = 3 };

static const char *const kind_names[] = {"rows", "gemm", "attention", "user"};

static const char *const math_names[] = {"tf32x3", "tf32", "f16", "bf16"};

const char *bf_op_kind_name(bf_op_kind kind) { return kind_names[kind]; }
const char *bf_math_name(bf_math math) { return math_names[math]; }

static int by_value(const void *a, const void *b) {
  return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

void bf_op_origins(const bf_plan *plan, const bf_op *op, bf_origins *out) {
  size_t *sorted = bf_alloc(op->origins.count, sizeof *sorted);
  for (size_t j = 0; j < op->origins.count; j++) sorted[j] = op->origins.items[j];
  qsort(sorted, op->origins.count, sizeof *sorted, by_value);
  for (size_t j = 0; j < op->origins.count; j++) {
    if (sorted[j] != (j ? sorted[j - 1] : 0)) BF_PUSH(*out, &plan->graph->origins.items[sorted[j]]);
  }
  free(sorted);
}

void bf_op_describe(bf_text *text, const bf_plan *plan, const bf_op *op) {
  bf_origins origins = {0};
  bf_op_origins(plan, op, &origins);
  if (origins.count == 0) bf_text_printf(text, "a copy");
  for (size_t j = 0; j < origins.count && j < DESCRIBED_NODES; j++) {
    bf_text_printf(text, "%s", j ? ", " : "");
    bf_text_quote(text, *origins.items[j]->name ? origins.items[j]->name : origins.items[j]->op);
  }
  if (origins.count > DESCRIBED_NODES) bf_text_printf(text, " and %zu more", origins.count - DESCRIBED_NODES);
  BF_RELEASE(origins);
}

void bf_kernel_name(bf_text *text, const bf_op *op) { bf_candidate_name(text, op, &op->kernel); }

void bf_candidate_name(bf_text *text, const bf_op *op, const bf_kernel *kernel) {
  if (op->user) {
    bf_text_printf(text, "user_%s", op->user->name);
    return;
  }
  if (op->kind == BF_OP_ROWS && op->rows == 1 && kernel->group == BF_THREADS) {
    bf_text_printf(text, "map_%" PRId64, kernel->columns);
    return;
  }
  bf_text_printf(text, "%s%s_", kernel->hopper ? "hopper_" : "", kind_names[op->kind]);
  if (op->kind == BF_OP_ROWS) bf_text_printf(text, "group%d", kernel->group);
  if (op->kind != BF_OP_ROWS) bf_text_printf(text, "%s", math_names[op->math]);
  bf_text_printf(text, "_%" PRId64 "x%" PRId64, kernel->rows, kernel->columns);
}

static void print_named(bf_text *text, const char *name, bf_expr expr) {
  if (!expr) return;
  bf_text_printf(text, "  %s = ", name);
  bf_expr_print(text, expr);
  bf_text_printf(text, "\n");
}

static void print_store(bf_text *text, const bf_store *store) {
  bf_text_printf(text, "  %%%zu[", store->node->id);
  for (int axis = 0; axis < store->index.rank; axis++) {
    if (axis) bf_text_printf(text, ", ");
    bf_expr_print(text, store->index.at[axis]);
  }
  bf_text_printf(text, "] = ");
  bf_expr_print(text, store->value);
  bf_text_printf(text, "\n");
}

static void print_op(bf_text *text, const bf_op *op) {
  bf_text_printf(text, "op %zu: %s ", op->id, kind_names[op->kind]);
  bf_shape_print(text, &op->space);
  bf_text_printf(text, ", wave %d", op->wave);
  if (op->kernel.tasks) {
    bf_text_printf(text, ", %" PRId64 " x ", op->kernel.tasks);
    bf_kernel_name(text, op);
    bf_text_printf(text, ", %.2f us each (%s)", op->kernel.task_us, op->kernel.measured ? "measured" : "predicted");
  }
  bf_text_printf(text, "\n");
  for (size_t j = 0; j < op->locals.count; j++) {
    bf_text_printf(text, "  local %%%zu", op->locals.items[j].node->id);
    print_named(text, "value", op->locals.items[j].value);
  }
  for (size_t j = 0; j < op->arguments.count; j++) print_named(text, "argument", op->arguments.items[j]);
  print_named(text, op->a.resident ? "resident a" : "a", op->a.value);
  print_named(text, "b", op->b.value);
  print_named(text, "score", op->score);
  if (op->causal_period)
    bf_text_printf(text, "  keys up to v1 %% %" PRId64 " + %" PRId64 "\n", op->causal_period, op->causal_offset);
  print_named(text, "v", op->v.value);
  print_named(text, "live keys", op->live_keys);
  for (size_t j = 0; j < op->stores.count; j++) print_store(text, &op->stores.items[j]);
}

static void print_buffer(bf_text *text, const bf_buffer *buffer) {
  static const char *const places[] = {"arena", "weights", "input", "output", "state"};
  bf_text_printf(text, "buffer %%%zu: %s", buffer->node->id, bf_dtype_name(buffer->dtype));
  bf_shape_print(text, &buffer->node->shape);
  bf_text_printf(text, " strides");
  for (int axis = 0; axis < buffer->node->shape.rank; axis++) bf_text_printf(text, " %" PRId64, buffer->strides[axis]);
  bf_text_printf(text, " in %s %" PRId64 "\n", places[buffer->place],
                 buffer->place >= BF_IN_INPUT ? (int64_t)buffer->port : buffer->offset);
}

static void print_segment(bf_text *text, const bf_plan *plan, const bf_segment *segment) {
  bf_text_printf(text, "launch on %d vEUs\n", segment->veus);
  for (size_t t = segment->first_task; t < segment->first_task + segment->task_count; t++) {
    const bf_task *task = &plan->tasks.items[t];
    bf_text_printf(text, "  task %zu: op %zu tile %zu on vEU %u", t, task->op->id, t - task->op->first_task, task->veu);
    for (size_t j = 0; j < task->wait_count; j++) {
      bf_text_printf(text, "%s c%u", j ? "" : ", waits", plan->waits.items[task->first_wait + j]);
    }
    if (task->signal >= 0) bf_text_printf(text, ", signals c%d", task->signal);
    bf_text_printf(text, "\n");
  }
}

void bf_plan_print(bf_text *text, const bf_plan *plan) {
  if (plan->roots.count == 0) bf_graph_print(text, plan->graph);
  for (size_t j = 0; plan->ops.count == 0 && j < plan->roots.count; j++) print_store(text, &plan->roots.items[j].store);
  for (size_t j = 0; j < plan->ops.count; j++) print_op(text, plan->ops.items[j]);
  for (size_t j = 0; j < plan->buffers.count; j++) {
    const bf_buffer *buffer = plan->buffers.items[j];
    if (buffer && buffer->laid_out && buffer->readers.count + buffer->writers.count > 0) print_buffer(text, buffer);
  }
  for (size_t j = 0; j < plan->segments.count; j++) print_segment(text, plan, &plan->segments.items[j]);
}
