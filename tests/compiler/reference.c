#include "tests/compiler/reference.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

int64_t bf_trial_draw(bf_trial *trial, int64_t low, int64_t high) {
  trial->random = trial->random * 6364136223846793005U + 1442695040888963407U;
  return low + (int64_t)(trial->random >> 33) % (high - low + 1);
}

// Sizes with many common factors, which the simplifier has rules for, and some primes.
static int64_t draw_size(bf_trial *trial) {
  static const int64_t sizes[] = {1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 9, 12, 16, 24};
  return sizes[bf_trial_draw(trial, 0, BF_COUNT(sizes) - 1)];
}

void bf_trial_begin(bf_trial *trial, uint64_t seed) {
  *trial = (bf_trial){.seed = seed, .random = seed * 0x9e3779b97f4a7c15U, .space.rank = BF_TEST_AXES};
  bf_graph_init(&trial->graph);
  trial->pool = &trial->graph.pool;
  do {
    for (int axis = 0; axis < BF_TEST_AXES; axis++) trial->space.dims[axis] = draw_size(trial);
    trial->points = bf_shape_count(&trial->space);
  } while (trial->points > BF_TEST_MAX_POINTS);
}

void bf_trial_end(bf_trial *trial) { bf_graph_free(&trial->graph); }

void bf_test_position(const bf_shape *shape, int64_t offset, int64_t *position) {
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    position[axis] = offset % shape->dims[axis];
    offset /= shape->dims[axis];
  }
}

int64_t bf_test_offset(const bf_shape *shape, const int64_t *position) {
  int64_t offset = 0;
  for (int axis = 0; axis < shape->rank; axis++) offset = offset * shape->dims[axis] + position[axis];
  return offset;
}

static int64_t apply(bf_expr_op op, int64_t a, int64_t b) {
  switch (op) {
    case BF_IDIV: return (a - apply(BF_IMOD, a, b)) / b;
    case BF_IMOD: return (a % b + b) % b;
    case BF_NEG: return -a;
    case BF_ABS: return llabs(a);
    case BF_NOT: return !a;
    case BF_ADD: return a + b;
    case BF_SUB: return a - b;
    case BF_MUL: return a * b;
    case BF_MIN: return bf_min(a, b);
    case BF_MAX: return bf_max(a, b);
    case BF_AND: return a & b;
    case BF_OR: return a | b;
    case BF_EQ: return a == b;
    case BF_LT: return a < b;
    default: assert_int_equal(op, BF_LE); return a <= b;
  }
}

static bf_sample constant(bf_trial *t, int64_t value) {
  bf_sample s = {.expr = bf_int(t->pool, value)};
  for (int64_t p = 0; p < t->points; p++) s.at[p] = value;
  return s;
}

static bf_sample variable(bf_trial *t, int axis) {
  bf_sample s = {.expr = bf_output_axes(t->pool, &t->space).at[axis]};
  for (int64_t p = 0; p < t->points; p++) {
    int64_t position[BF_TEST_AXES] = {0};
    bf_test_position(&t->space, p, position);
    s.at[p] = position[axis];
  }
  return s;
}

static bf_sample combine(bf_trial *t, bf_expr_op op, bf_sample a, bf_sample b) {
  if (op == BF_IDIV || op == BF_IMOD) {
    a.expr = (op == BF_IDIV ? bf_idiv : bf_imod)(t->pool, a.expr, b.at[0]);
  } else {
    a.expr = op < BF_ADD ? bf_unary(t->pool, op, a.expr) : bf_binary(t->pool, op, a.expr, b.expr);
  }
  for (int64_t p = 0; p < t->points; p++) a.at[p] = apply(op, a.at[p], b.at[p]);
  return a;
}

static bf_sample by_number(bf_trial *t, bf_expr_op op, bf_sample a, int64_t b) {
  return combine(t, op, a, constant(t, b));
}

// Takes x apart into two digits and puts them together again, sometimes with the wrong radix.
static bf_sample rejoined(bf_trial *t, bf_sample x) {
  int64_t radix = draw_size(t);
  bf_sample high = by_number(t, BF_IDIV, x, radix);
  if (bf_trial_draw(t, 0, 1)) high = by_number(t, BF_IMOD, high, draw_size(t));
  high = by_number(t, BF_MUL, high, bf_trial_draw(t, 0, 3) ? radix : draw_size(t));
  return combine(t, BF_ADD, high, by_number(t, BF_IMOD, x, radix));
}

static bf_sample selected(bf_trial *t, bf_sample then, int depth) {
  bf_sample condition = bf_random_condition(t, depth);
  bf_sample otherwise = bf_random_index(t, depth);
  then.expr = bf_select(t->pool, condition.expr, then.expr, otherwise.expr);
  for (int64_t p = 0; p < t->points; p++) then.at[p] = condition.at[p] ? then.at[p] : otherwise.at[p];
  return then;
}

static bf_sample clamped(bf_trial *t, bf_sample x) {
  int64_t low = bf_trial_draw(t, -9, 3);
  int64_t high = low + bf_trial_draw(t, 0, 30);
  x.expr = bf_to_index(t->pool, x.expr, low, high, false);
  for (int64_t p = 0; p < t->points; p++) x.at[p] = bf_max(low, bf_min(high, x.at[p]));
  return x;
}

bf_sample bf_random_index(bf_trial *trial, int depth) {
  static const bf_expr_op rare[] = {BF_SUB, BF_MIN, BF_MAX, BF_NEG, BF_ABS};
  bf_trial *t = trial;
  if (depth == 0) return variable(t, (int)bf_trial_draw(t, 0, BF_TEST_AXES - 1));
  bf_sample a = bf_random_index(t, depth - 1);
  int other_depth = (int)bf_trial_draw(t, 0, depth - 1);
  int64_t choice = bf_trial_draw(t, 0, 19);
  if (choice < 6) {
    a = by_number(t, BF_MUL, a, choice == 0 ? -draw_size(t) : draw_size(t));
    return combine(t, BF_ADD, a, bf_random_index(t, other_depth));
  }
  if (choice < 12) return by_number(t, choice % 2 ? BF_IDIV : BF_IMOD, a, draw_size(t));
  if (choice < 14) return by_number(t, BF_ADD, a, bf_trial_draw(t, -9, 9));
  if (choice < 16) return rejoined(t, a);
  if (choice == 16) return combine(t, BF_MUL, a, bf_random_index(t, 0));
  if (choice == 17) return selected(t, a, other_depth / 2);
  if (choice == 18) return clamped(t, a);
  bf_expr_op op = rare[bf_trial_draw(t, 0, BF_COUNT(rare) - 1)];
  return combine(t, op, a, bf_random_index(t, other_depth));
}

bf_sample bf_random_condition(bf_trial *trial, int depth) {
  bf_trial *t = trial;
  int64_t choice = bf_trial_draw(t, 0, depth > 0 ? 6 : 3);
  if (choice > 3) {
    bf_sample a = bf_random_condition(t, depth - 1);
    if (choice == 4) return combine(t, BF_NOT, a, a);
    return combine(t, choice == 5 ? BF_AND : BF_OR, a, bf_random_condition(t, depth - 1));
  }
  bf_sample x = bf_random_index(t, depth);
  int64_t near = x.at[bf_trial_draw(t, 0, t->points - 1)];
  if (choice < 3)
    return combine(t, BF_EQ + choice, x, bf_trial_draw(t, 0, 2) ? constant(t, near) : bf_random_index(t, 0));
  int64_t end = near + bf_trial_draw(t, 0, 12);
  x.expr = bf_within(t->pool, x.expr, near, end);
  for (int64_t p = 0; p < t->points; p++) x.at[p] = near <= x.at[p] && x.at[p] < end;
  return x;
}

bf_sample bf_random_below(bf_trial *trial, int64_t extent) {
  return by_number(trial, BF_IMOD, bf_random_index(trial, (int)bf_trial_draw(trial, 0, 2)), extent);
}

void bf_assert_sample(const bf_trial *trial, const bf_sample *sample) {
  int64_t vars[BF_SLOT_COUNT] = {0};
  for (int64_t p = 0; p < trial->points; p++) {
    bf_test_position(&trial->space, p, vars);
    int64_t value = bf_test_value(trial, sample->expr, vars);
    if (value != sample->at[p]) {
      fail_msg("seed %" PRIu64 ", point %" PRId64 ": %" PRId64 ", not %" PRId64, trial->seed, p, value, sample->at[p]);
    }
  }
}

int64_t bf_test_input(const bf_node *node, int64_t offset) { return 1000 * ((int64_t)node->id + 1) + offset; }

static void require(const bf_trial *trial, bool holds, const char *fault) {
  if (!holds) fail_msg("seed %" PRIu64 ": %s", trial->seed, fault);
}

// `vars` starts with the position, and is changed.
static int64_t element(const bf_trial *trial, const bf_node *node, int64_t *vars) {
  if (node->kind == BF_NODE_INPUT) return bf_test_input(node, bf_test_offset(&node->shape, vars));
  if (node->kind == BF_NODE_MAP) return bf_test_value(trial, node->body, vars);
  if (node->kind == BF_NODE_CONCAT) {
    bf_node *const *piece = node->pieces;
    while (vars[node->axis] >= (*piece)->shape.dims[node->axis]) vars[node->axis] -= (*piece++)->shape.dims[node->axis];
    return element(trial, *piece, vars);
  }
  assert_int_equal(node->kind, BF_NODE_REDUCE);
  int64_t total = 0;
  for (int64_t k = 0; k < bf_shape_count(&node->over); k++) {
    bf_test_position(&node->over, k, vars + BF_SLOT_REDUCED);
    int64_t term = bf_test_value(trial, node->body, vars);
    total = k ? apply(node->combine, total, term) : term;
  }
  return total;
}

static int64_t load_value(const bf_trial *trial, bf_expr load, const int64_t *vars) {
  if (!bf_test_value(trial, load->args[0], vars)) return 0;
  int64_t position[BF_SLOT_COUNT] = {0};
  for (int axis = 0; axis < load->node->shape.rank; axis++) {
    position[axis] = bf_test_value(trial, load->args[axis + 1], vars);
    require(trial, position[axis] >= 0 && position[axis] < load->node->shape.dims[axis], "a load is out of bounds");
  }
  return element(trial, load->node, position);
}

static int64_t reduction_value(const bf_trial *trial, bf_expr sum, const int64_t *vars) {
  int64_t inner[BF_SLOT_COUNT];
  memcpy(inner, vars, sizeof inner);
  int64_t total = 0;
  for (int64_t k = 0; k <= sum->args[0]->max; k++) {
    inner[sum->args[0]->value.i] = k;
    int64_t term = bf_test_value(trial, sum->args[1], inner);
    total = k ? apply((bf_expr_op)sum->value.i, total, term) : term;
  }
  return total;
}

static int64_t value_of(const bf_trial *trial, bf_expr expr, const int64_t *vars) {
  if (expr->op == BF_CONST) return expr->value.i;
  if (expr->op == BF_VAR) return vars[expr->value.i];
  if (expr->op == BF_LOAD) return load_value(trial, expr, vars);
  if (expr->op == BF_REDUCE) return reduction_value(trial, expr, vars);
  int64_t a = bf_test_value(trial, expr->args[0], vars);
  switch (expr->op) {
    case BF_LINEAR:
      a = expr->value.i + a * expr->scales[0];
      for (int j = 1; j < expr->arg_count; j++) a += expr->scales[j] * bf_test_value(trial, expr->args[j], vars);
      return a;
    case BF_IDIV:
    case BF_IMOD: require(trial, a >= 0, "a negative number is divided"); return apply(expr->op, a, expr->value.i);
    case BF_TO_INDEX: return bf_max(expr->min, bf_min(expr->max, a));
    case BF_CAST: return a;
    case BF_SELECT: {
      int64_t then = bf_test_value(trial, expr->args[1], vars);
      int64_t otherwise = bf_test_value(trial, expr->args[2], vars);
      return a ? then : otherwise;
    }
    default: return apply(expr->op, a, expr->op < BF_ADD ? 0 : bf_test_value(trial, expr->args[1], vars));
  }
}

int64_t bf_test_value(const bf_trial *trial, bf_expr expr, const int64_t *vars) {
  int64_t value = value_of(trial, expr, vars);
  require(trial, expr->type != BF_INDEX || (value >= expr->min && value <= expr->max), "an index leaves its range");
  return value;
}
