#include "passes/near_miss.h"

static bool is_reduction(bf_expr expr) {
  return expr->op == BF_REDUCE ||
         (expr->op == BF_LOAD && expr->node->kind == BF_NODE_REDUCE && !expr->node->is_constant);
}

// A norm divides by the root of a reduction, however the model spells it. A long reduction is stored.
static bool is_norm(bf_expr value) {
  bf_exprs roots = {0}, under = {0};
  bf_expr_find(value, BF_SQRT, &roots);
  if (roots.count > 0) bf_expr_list(roots.items, roots.count, &under);
  bool found = false;
  for (size_t j = 0; j < under.count; j++) found |= is_reduction(under.items[j]);
  BF_RELEASE(roots);
  BF_RELEASE(under);
  return found;
}

static bool is_stored_norm(const bf_plan *plan, const bf_node *node) {
  const bf_buffer *buffer = bf_buffer_find(plan, node);
  if (!buffer || buffer->writers.count != 1) return false;
  const bf_stores *stores = &buffer->writers.items[0]->stores;
  for (size_t j = 0; j < stores->count; j++) {
    if (stores->items[j].node == node) return is_norm(stores->items[j].value);
  }
  return false;
}

static bool is_noted(const bf_plan *plan, const bf_op *op, const bf_node *node) {
  for (size_t j = plan->near_misses.count; j-- > 0 && plan->near_misses.items[j].op == op;) {
    if (plan->near_misses.items[j].node == node) return true;
  }
  return false;
}

void bf_note_unfused_norm(bf_plan *plan, const bf_op *op, bf_expr load, const char *format, ...) {
  if (load->op != BF_LOAD || is_noted(plan, op, load->node) || !is_stored_norm(plan, load->node)) return;
  bf_text reason = {0};
  va_list args;
  va_start(args, format);
  bf_text_vprintf(&reason, format, args);
  va_end(args);
  BF_PUSH(plan->near_misses, (bf_near_miss){.pattern = "norm",
                                            .reason = bf_arena_printf(&plan->arena, "%s", reason.chars),
                                            .node = load->node,
                                            .op = op});
  bf_text_free(&reason);
}
