// The constructors of expressions may simplify, and must not change a value.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/compiler/reference.h"

static double float_result(bf_expr_op op, double a, double b) {
  switch (op) {
    case BF_ADD: return a + b;
    case BF_SUB: return a - b;
    case BF_MUL: return a * b;
    case BF_DIV: return a / b;
    case BF_POW: return pow(a, b);
    default: return isnan(a) || isnan(b) ? NAN : op == BF_MIN ? fmin(a, b) : fmax(a, b);
  }
}

// With `x` as the value of the one load.
static double float_value(bf_expr expr, double x) {
  if (expr->op == BF_CONST) return expr->value.f;
  if (expr->op == BF_LOAD) return x;
  return float_result(expr->op, float_value(expr->args[0], x), float_value(expr->args[1], x));
}

static bool same(double a, double b) { return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b); }

static void a_constant_operand_changes_no_float(void **state) {
  (void)state;
  static const bf_expr_op ops[] = {BF_ADD, BF_SUB, BF_MUL, BF_DIV, BF_POW, BF_MIN, BF_MAX};
  static const double edges[] = {0.0, -0.0, 1, -1, 2, 0.5, INFINITY, -INFINITY, NAN};
  bf_trial t;
  bf_trial_begin(&t, 0);
  bf_expr x = bf_load(&t.graph, bf_graph_input(&t.graph, "x", BF_F64, &(bf_shape){0}), &(bf_index){0});
  for (size_t j = 0; j < BF_COUNT(ops) * BF_COUNT(edges) * BF_COUNT(edges); j++) {
    bf_expr_op op = ops[j % BF_COUNT(ops)];
    double a = edges[j / BF_COUNT(ops) % BF_COUNT(edges)];
    double b = edges[j / BF_COUNT(ops) / BF_COUNT(edges)];
    if (op >= BF_MIN && a == 0 && b == 0) continue;  // either zero will do
    bf_expr left = bf_number(t.pool, BF_F64, a);
    bf_expr right = bf_number(t.pool, BF_F64, b);
    double got[] = {float_value(bf_binary(t.pool, op, x, right), a), float_value(bf_binary(t.pool, op, left, x), b),
                    float_value(bf_binary(t.pool, op, left, right), 0)};
    for (size_t k = 0; k < BF_COUNT(got); k++) {
      if (!same(got[k], float_result(op, a, b))) fail_msg("operation %d of %g and %g gives %g", op, a, b, got[k]);
    }
  }
  bf_trial_end(&t);
}

static void integer_constants_fold_as_documented(void **state) {
  (void)state;
  static const struct {
    bf_dtype type;
    bf_expr_op op;
    int64_t a, b, result;
  } cases[] = {
      {BF_I8, BF_ADD, 127, 1, -128},      {BF_U8, BF_SUB, 0, 1, 255},      {BF_I16, BF_MUL, 256, 128, -32768},
      {BF_I32, BF_DIV, -7, 2, -3},        {BF_I32, BF_REM, -7, 2, -1},     {BF_I32, BF_DIV, 7, 0, 0},
      {BF_U16, BF_REM, 7, 0, 0},          {BF_I8, BF_DIV, -128, -1, -128}, {BF_I64, BF_DIV, INT64_MIN, -1, INT64_MIN},
      {BF_U64, BF_DIV, -1, 2, INT64_MAX}, {BF_U64, BF_MAX, -1, 1, -1},     {BF_U64, BF_LT, -1, 1, 0},
      {BF_I32, BF_POW, 2, -1, 0},         {BF_I32, BF_POW, -1, -3, -1},    {BF_U8, BF_POW, 3, 6, 217},
      {BF_U8, BF_SHL, 1, 8, 0},           {BF_I8, BF_SHR, -8, 8, -1},      {BF_U32, BF_SHR, 1U << 31, 31, 1},
  };
  bf_pool pool = {0};
  for (size_t j = 0; j < BF_COUNT(cases); j++) {
    bf_expr a = bf_const(&pool, cases[j].type, (bf_scalar){.i = cases[j].a});
    bf_expr b = bf_const(&pool, cases[j].type, (bf_scalar){.i = cases[j].b});
    bf_expr result = bf_binary(&pool, cases[j].op, a, b);
    if (result->op != BF_CONST || result->value.i != cases[j].result) fail_msg("row %zu", j);
  }
  bf_pool_free(&pool);
}

static void an_implication_holds_at_every_point(void **state) {
  (void)state;
  int proven = 0;
  for (int seed = 0; seed < 3000; seed++) {
    bf_trial t;
    bf_trial_begin(&t, seed);
    bf_sample a = bf_random_condition(&t, seed % 3);
    bf_sample b = bf_random_condition(&t, seed % 2);
    bool both = seed % 4 < 2;
    a.expr = bf_binary(t.pool, both ? BF_AND : BF_OR, a.expr, b.expr);
    for (int64_t p = 0; p < t.points; p++) a.at[p] = both ? a.at[p] & b.at[p] : a.at[p] | b.at[p];
    bf_assert_sample(&t, &a);
    bool implied = bf_implies(a.expr, b.expr);
    for (int64_t p = 0; implied && p < t.points; p++) {
      if (a.at[p] && !b.at[p]) fail_msg("seed %d", seed);
    }
    proven += implied;
    bf_trial_end(&t);
  }
  assert_true(proven > 1000);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_constant_operand_changes_no_float),
      cmocka_unit_test(integer_constants_fold_as_documented),
      cmocka_unit_test(an_implication_holds_at_every_point),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
