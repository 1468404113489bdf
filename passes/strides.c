#include "passes/strides.h"

#include <math.h>

enum { MAX_PERIOD_DEPTH = 16 };

static bf_expr at_start(bf_graph *graph, bf_expr offset, int slot, int64_t value) {
  bf_rewriter rewriter = {.graph = graph};
  bf_expr zero = bf_int(&graph->pool, 0);
  for (int s = 0; s < BF_SLOT_COUNT; s++) rewriter.vars[s] = zero;
  rewriter.vars[slot] = bf_int(&graph->pool, value);
  bf_exprs checked = {0};
  bf_expr_find(offset, BF_TO_INDEX, &checked);
  for (size_t j = 0; j < checked.count; j++) {
    bf_expr index = checked.items[j];
    bf_rewriter_replace(&rewriter, index, index->vars & BF_BIT(slot) ? bf_affine(&graph->pool, index, value, 0) : zero);
  }
  bf_expr result = bf_rewrite(&rewriter, offset);
  bf_rewriter_free(&rewriter);
  BF_RELEASE(checked);
  return result;
}

int64_t bf_step(const bf_plan *plan, const bf_node *node, const bf_index *index, int slot) {
  bf_expr offset = bf_buffer_offset(plan, bf_buffer_find(plan, node), index);
  if (!(offset->vars & BF_BIT(slot))) return 0;
  bf_expr second = at_start(plan->graph, offset, slot, 1);
  bf_expr step = bf_binary(&plan->graph->pool, BF_SUB, second, at_start(plan->graph, offset, slot, 0));
  return step->op == BF_CONST ? llabs(step->value.i) : INT64_MAX;
}

int64_t bf_load_step(const bf_plan *plan, bf_expr load, int slot) {
  bf_index index = bf_load_index(load);
  return bf_step(plan, load->node, &index, slot);
}

bool bf_loads_runs(const bf_plan *plan, bf_expr load, int slot, int64_t extent, int width) {
  if (load->op != BF_LOAD || extent % width) return false;
  bf_graph *graph = plan->graph;
  bf_pool *pool = &graph->pool;
  bf_index index = bf_load_index(load);
  bf_expr lane = bf_var(pool, BF_VAR_LOOP, width);
  bf_expr value = bf_linear(pool, 0, (int64_t[]){width, 1}, (bf_expr[]){bf_var(pool, slot, extent / width), lane}, 2);
  bf_expr offset = bf_substitute(graph, bf_buffer_offset(plan, bf_buffer_find(plan, load->node), &index), slot, value);
  bf_expr start = bf_binary(pool, BF_SUB, offset, lane);
  uint64_t vars = start->vars | bf_substitute(graph, load->args[0], slot, value)->vars;
  return !(vars & lane->vars) && bf_is_number(bf_imod(pool, start, width), 0);
}

bf_expr bf_main_load(const bf_plan *plan, const bf_exprs *exprs, uint64_t vars) {
  bf_expr best = NULL;
  for (size_t j = 0; j < exprs->count; j++) {
    bf_expr load = exprs->items[j];
    if (load->op != BF_LOAD || load->node->is_constant || (load->vars & vars) != vars) continue;
    if (!bf_buffer_find(plan, load->node)) continue;
    if (!best || bf_shape_count(&load->node->shape) > bf_shape_count(&best->node->shape)) best = load;
  }
  return best;
}

bf_expr bf_main_load_in(const bf_plan *plan, bf_expr value, uint64_t vars) {
  bf_exprs all = {0};
  bf_expr_list(&value, 1, &all);
  bf_expr load = bf_main_load(plan, &all, vars);
  BF_RELEASE(all);
  return load;
}

static double period(bf_expr expr, const double *periods, int depth) {
  if (expr->op == BF_VAR && periods[expr->value.i] > 0) return periods[expr->value.i];
  double least = INFINITY;
  for (int j = 0; expr->vars && depth < MAX_PERIOD_DEPTH && j < expr->arg_count; j++) {
    least = fmin(least, period(expr->args[j], periods, depth + 1));
  }
  return expr->op == BF_IDIV ? least * (double)expr->value.i : least;
}

void bf_sort_axes(int *axes, int count, const double *keys) {
  for (int j = 1; j < count; j++) {
    int axis = axes[j];
    int at = j;
    for (; at > 0 && keys[axes[at - 1]] < keys[axis]; at--) axes[at] = axes[at - 1];
    axes[at] = axis;
  }
}

void bf_order_by_period(const bf_index *index, const double *periods, int *order) {
  double keys[BF_MAX_RANK] = {0};
  for (int axis = 0; axis < index->rank; axis++) {
    order[axis] = axis;
    keys[axis] = period(index->at[axis], periods, 0);
  }
  bf_sort_axes(order, index->rank, keys);
}
