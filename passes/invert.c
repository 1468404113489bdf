#include "passes/invert.h"

// The guess reads `offset` as digits of a mixed radix, and hands each digit of `value` down to the term that makes it.
typedef struct guess {
  bf_pool *pool;
  bf_table shares;  // for each expression, the sum of what has been handed to it
} guess;

static bf_expr share_of(const guess *g, bf_expr expr) {
  bf_expr share = bf_table_get(&g->shares, &expr->id, sizeof expr->id);
  return share ? share : bf_int(g->pool, 0);
}

static void hand(guess *g, bf_expr to, bf_expr value) {
  bf_table_put(&g->shares, &to->id, sizeof to->id, bf_binary(g->pool, BF_ADD, share_of(g, to), value));
}

static bool hand_down(guess *g, bf_expr expr) {
  bf_expr value = share_of(g, expr);
  if (expr->op == BF_IDIV) hand(g, expr->args[0], bf_affine(g->pool, value, expr->value.i, 0));
  if (expr->op == BF_IMOD) hand(g, expr->args[0], value);
  for (int j = 0; expr->op == BF_LINEAR && j < expr->arg_count; j++) {
    if (expr->scales[j] < 0) return false;
    bf_expr quotient = bf_idiv(g->pool, bf_affine(g->pool, value, 1, -expr->value.i), expr->scales[j]);
    hand(g, expr->args[j], bf_imod(g->pool, quotient, bf_max(expr->args[j]->max, 0) + 1));
  }
  return expr->op <= BF_IMOD;
}

bool bf_invert(bf_graph *graph, const bf_shape *space, bf_expr offset, bf_expr value, bf_index *position) {
  guess g = {.pool = &graph->pool};
  bf_exprs parts = {0};
  bf_expr_list(&offset, 1, &parts);
  hand(&g, offset, value);
  bool solved = !offset->reads && offset->vars >> BF_SLOT_REDUCED == 0;
  for (size_t j = parts.count; solved && j-- > 0;) solved = hand_down(&g, parts.items[j]);
  *position = bf_output_axes(g.pool, space);
  for (int axis = 0; axis < space->rank; axis++) {
    if (space->dims[axis] > 1) position->at[axis] = share_of(&g, position->at[axis]);
  }
  bf_table_free(&g.shares);
  BF_RELEASE(parts);
  if (!solved || !bf_is_number(bf_in_bounds(graph, space, position), 1)) return false;

  bf_rewriter rewriter = {.graph = graph};
  bf_rewriter_bind(&rewriter, BF_SLOT_OUTPUT, position);
  solved = bf_rewrite(&rewriter, offset) == value;
  bf_rewriter_free(&rewriter);
  return solved;
}
