// Interval arithmetic over indices.
#include "passes/footprint.h"

typedef struct range {
  int64_t min, max;
} range;

// The parts of an index, arguments first, with the range of each in the tile at hand.
typedef struct analysis {
  bf_exprs parts;
  range *ranges;
  bf_table places;  // from an expression to its range
  bf_tile tile;
} analysis;

static range range_of(const analysis *a, bf_expr expr) {
  return *(const range *)bf_table_get(&a->places, &expr->id, sizeof expr->id);
}

static range sum_range(const analysis *a, bf_expr sum) {
  __int128 min = sum->value.i;
  __int128 max = sum->value.i;
  for (int j = 0; j < sum->arg_count; j++) {
    range term = range_of(a, sum->args[j]);
    min += (__int128)sum->scales[j] * (sum->scales[j] > 0 ? term.min : term.max);
    max += (__int128)sum->scales[j] * (sum->scales[j] > 0 ? term.max : term.min);
  }
  return (range){min > sum->min && min <= sum->max ? (int64_t)min : sum->min,
                 max < sum->max && max >= sum->min ? (int64_t)max : sum->max};
}

static range narrowed(const analysis *a, bf_expr expr) {
  range whole = {expr->min, expr->max};
  int64_t value = expr->value.i;
  if (expr->op == BF_VAR && value == BF_VAR_BATCH) return (range){a->tile.batch, a->tile.batch};
  if (expr->op == BF_VAR && value == BF_VAR_ROW) return (range){a->tile.first_row, a->tile.last_row};
  if (expr->op == BF_VAR && value == BF_VAR_COLUMN) return (range){a->tile.first_column, a->tile.last_column};
  if (expr->op == BF_LINEAR) return sum_range(a, expr);
  if (expr->op != BF_IDIV && expr->op != BF_IMOD) return whole;
  range x = range_of(a, expr->args[0]);
  if (expr->op == BF_IDIV) return (range){x.min / value, x.max / value};
  return x.min / value == x.max / value ? (range){x.min % value, x.max % value} : whole;
}

bf_box *bf_footprints(const bf_op *op, const bf_node *node, const bf_index *index, bool whole) {
  analysis a = {0};
  bf_expr_list(index->at, (size_t)index->rank, &a.parts);
  a.ranges = bf_alloc(a.parts.count, sizeof *a.ranges);
  for (size_t j = 0; j < a.parts.count; j++) {
    bf_table_put(&a.places, &a.parts.items[j]->id, sizeof a.parts.items[j]->id, &a.ranges[j]);
  }
  bf_box *boxes = bf_alloc((size_t)op->kernel.tasks, sizeof *boxes);
  for (int64_t tile = 0; tile < op->kernel.tasks; tile++) {
    a.tile = bf_op_tile(op, tile);
    for (size_t j = 0; j < a.parts.count; j++) {
      bf_expr part = a.parts.items[j];
      a.ranges[j] = whole || part->type != BF_INDEX ? (range){part->min, part->max} : narrowed(&a, part);
    }
    for (int axis = 0; axis < index->rank; axis++) {
      range at = range_of(&a, index->at[axis]);
      boxes[tile].first[axis] = bf_max(at.min, 0);
      boxes[tile].last[axis] = bf_min(at.max, node->shape.dims[axis] - 1);
    }
  }
  bf_table_free(&a.places);
  free(a.ranges);
  BF_RELEASE(a.parts);
  return boxes;
}

bool bf_boxes_meet(const bf_box *a, const bf_box *b, int rank) {
  for (int axis = 0; axis < rank; axis++) {
    if (bf_max(a->first[axis], b->first[axis]) > bf_min(a->last[axis], b->last[axis])) return false;
  }
  return true;
}
