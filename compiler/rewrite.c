#include "compiler/rewrite.h"

#include <assert.h>

#include "compiler/intern.h"

void bf_rewriter_replace(bf_rewriter *rewriter, bf_expr from, bf_expr to) {
  bf_table_put(&rewriter->done, &from->id, sizeof from->id, to);
}

void bf_rewriter_bind(bf_rewriter *rewriter, int first_slot, const bf_index *index) {
  for (int axis = 0; axis < index->rank; axis++) rewriter->vars[first_slot + axis] = index->at[axis];
}

void bf_rewriter_free(bf_rewriter *rewriter) { bf_table_free(&rewriter->done); }

bf_index bf_load_index(bf_expr load) {
  bf_index index = {.rank = load->arg_count - 1};
  for (int axis = 0; axis < index.rank; axis++) index.at[axis] = load->args[axis + 1];
  return index;
}

static bf_expr gated(bf_rewriter *r, bf_expr condition) {
  condition = bf_rewrite(r, condition);
  return r->gate ? bf_binary(&r->graph->pool, BF_AND, r->gate, condition) : condition;
}

static bf_expr rewrite_load(bf_rewriter *r, bf_expr load) {
  bf_expr gate = gated(r, load->args[0]);
  if (bf_is_number(gate, 0)) return bf_number(&r->graph->pool, load->type, 0);
  bf_index index = bf_load_index(load);
  for (int axis = 0; axis < index.rank; axis++) index.at[axis] = bf_rewrite(r, index.at[axis]);
  return r->load ? r->load(r, gate, load->node, &index) : bf_load_unchecked(r->graph, gate, load->node, &index);
}

static bf_expr rewrite_linear(bf_rewriter *r, bf_expr sum) {
  bf_expr *terms = bf_alloc((size_t)sum->arg_count, sizeof(bf_expr));
  for (int j = 0; j < sum->arg_count; j++) terms[j] = bf_rewrite(r, sum->args[j]);
  bf_expr result = bf_linear(&r->graph->pool, sum->value.i, sum->scales, terms, sum->arg_count);
  free((void *)terms);
  return result;
}

static bf_expr reduction(bf_pool *pool, bf_expr_op combine, bf_expr var, bf_expr body) {
  return bf_intern(
      pool,
      &(bf_expr_parts){
          .op = BF_REDUCE, .type = body->type, .value.i = combine, .arg_count = 2, .args = (bf_expr[]){var, body}});
}

static bf_expr rebuild(bf_rewriter *r, bf_expr expr) {
  bf_pool *pool = &r->graph->pool;
  if (expr->op == BF_LOAD) return rewrite_load(r, expr);
  if (expr->op == BF_LINEAR) return rewrite_linear(r, expr);
  if (expr->op == BF_REDUCE) {
    assert(!r->vars[expr->args[0]->value.i]);
    return reduction(pool, (bf_expr_op)expr->value.i, expr->args[0], bf_rewrite(r, expr->args[1]));
  }
  bf_expr a = bf_rewrite(r, expr->args[0]);
  switch (expr->op) {
    case BF_IDIV: return bf_idiv(pool, a, expr->value.i);
    case BF_IMOD: return bf_imod(pool, a, expr->value.i);
    case BF_TO_INDEX: return bf_to_index_if(pool, a, expr->min, expr->max, gated(r, expr->args[1]));
    case BF_SELECT: {
      if (a->op == BF_CONST) return bf_rewrite(r, expr->args[a->value.i ? 1 : 2]);
      bf_expr then = bf_rewrite(r, expr->args[1]);
      return bf_select(pool, a, then, bf_rewrite(r, expr->args[2]));
    }
    case BF_CAST: return bf_cast(pool, (bf_dtype)expr->value.i, a);
    case BF_BITCAST: return bf_bitcast(pool, (bf_dtype)expr->value.i, (bf_dtype)expr->scales[0], a);
    default:
      return expr->op < BF_ADD ? bf_unary(pool, expr->op, a)
                               : bf_binary(pool, expr->op, a, bf_rewrite(r, expr->args[1]));
  }
}

bf_expr bf_rewrite(bf_rewriter *rewriter, bf_expr expr) {
  if (expr->op == BF_CONST) return expr;
  if (expr->op == BF_VAR) return rewriter->vars[expr->value.i] ? rewriter->vars[expr->value.i] : expr;
  bf_expr result = bf_table_get(&rewriter->done, &expr->id, sizeof expr->id);
  if (result) return result;
  result = rebuild(rewriter, expr);
  bf_rewriter_replace(rewriter, expr, result);
  return result;
}

bf_expr bf_substitute(bf_graph *graph, bf_expr expr, int slot, bf_expr value) {
  if (!(expr->vars >> slot & 1)) return expr;
  bf_rewriter rewriter = {.graph = graph};
  rewriter.vars[slot] = value;
  bf_exprs inner = {0};
  if (slot >= BF_SLOT_BOUND) bf_expr_find(expr, BF_REDUCE, &inner);
  for (size_t j = 0; j < inner.count; j++) {  // these may bind the same slot anew
    if (!(inner.items[j]->vars >> slot & 1)) bf_rewriter_replace(&rewriter, inner.items[j], inner.items[j]);
  }
  BF_RELEASE(inner);
  bf_expr result = bf_rewrite(&rewriter, expr);
  bf_rewriter_free(&rewriter);
  return result;
}

bf_expr bf_reduction(bf_graph *graph, bf_expr_op combine, bf_expr var, bf_expr body) {
  if (var->op == BF_CONST) return body;
  bf_exprs inner = {0};
  bf_expr_find(body, BF_REDUCE, &inner);
  int64_t slot = BF_SLOT_BOUND;
  for (size_t j = 0; j < inner.count; j++) slot = bf_max(slot, inner.items[j]->args[0]->value.i + 1);
  BF_RELEASE(inner);
  bf_expr bound = bf_var(&graph->pool, (int)slot, var->max + 1);
  return reduction(&graph->pool, combine, bound, bf_substitute(graph, body, (int)var->value.i, bound));
}

static void list(bf_expr expr, bf_table *seen, bf_exprs *out) {
  if (bf_table_get(seen, &expr->id, sizeof expr->id)) return;
  bf_table_put(seen, &expr->id, sizeof expr->id, expr);
  for (int j = 0; j < expr->arg_count; j++) list(expr->args[j], seen, out);
  BF_PUSH(*out, expr);
}

void bf_expr_list(const bf_expr *roots, size_t root_count, bf_exprs *out) {
  bf_table seen = {0};
  for (size_t j = 0; j < root_count; j++) list(roots[j], &seen, out);
  bf_table_free(&seen);
}

void bf_expr_find(bf_expr root, bf_expr_op op, bf_exprs *out) {
  size_t kept = out->count;
  bf_expr_list(&root, 1, out);
  for (size_t j = kept; j < out->count; j++) {
    if (out->items[j]->op == op) out->items[kept++] = out->items[j];
  }
  out->count = kept;
}
