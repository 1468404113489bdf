// The index simplifier and bf_invert against plain arithmetic, on seeded random formulas.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "passes/invert.h"
#include "tests/compiler/reference.h"

enum { SEEDS = 3000 };

static void formulas_keep_their_values_and_ranges(void **state) {
  (void)state;
  for (int seed = 0; seed < 3 * SEEDS; seed++) {
    bf_trial t;
    bf_trial_begin(&t, seed);
    bf_sample sample = seed % 4 ? bf_random_index(&t, 2 + seed % 5) : bf_random_condition(&t, 1 + seed % 3);
    bf_assert_sample(&t, &sample);
    bf_trial_end(&t);
  }
}

// A random shape with `count` elements.
static bf_shape factored(bf_trial *t, int64_t count) {
  bf_shape shape = {.rank = (int)bf_trial_draw(t, 1, 4)};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = 1;
  for (int64_t prime = 2; count > 1; prime++) {
    for (; count % prime == 0; count /= prime) shape.dims[bf_trial_draw(t, 0, shape.rank - 1)] *= prime;
  }
  return shape;
}

static bf_sample offsets_in(bf_trial *t) {
  bf_index axes = bf_output_axes(t->pool, &t->space);
  bf_sample sample = {.expr = bf_flatten(t->pool, &axes, &t->space)};
  for (int64_t p = 0; p < t->points; p++) sample.at[p] = p;
  return sample;
}

// Reshapes at random, and swaps two axes.
static void transpose(bf_trial *t, bf_sample *offset) {
  bf_shape from = factored(t, t->points);
  int64_t a = bf_trial_draw(t, 0, from.rank - 1);
  int64_t b = bf_trial_draw(t, 0, from.rank - 1);
  bf_shape to = from;
  to.dims[a] = from.dims[b];
  to.dims[b] = from.dims[a];
  bf_index index = bf_unflatten(t->pool, offset->expr, &from);
  bf_index swapped = index;
  swapped.at[a] = index.at[b];
  swapped.at[b] = index.at[a];
  offset->expr = bf_flatten(t->pool, &swapped, &to);
  for (int64_t p = 0; p < t->points; p++) {
    int64_t position[BF_MAX_RANK] = {0};
    bf_test_position(&from, offset->at[p], position);
    int64_t first = position[a];
    position[a] = position[b];
    position[b] = first;
    offset->at[p] = bf_test_offset(&to, position);
  }
}

static void a_reshape_and_back_leaves_no_division(void **state) {
  (void)state;
  for (int seed = 0; seed < SEEDS; seed++) {
    bf_trial t;
    bf_trial_begin(&t, seed);
    bf_expr offset = bf_var(t.pool, BF_SLOT_KERNEL, t.points);
    bf_shape shape = factored(&t, t.points);
    bf_index index = bf_unflatten(t.pool, offset, &shape);
    if (bf_flatten(t.pool, &index, &shape) != offset) fail_msg("seed %d", seed);
    bf_trial_end(&t);
  }
}

// False if bf_invert gives up.
static bool inverts(bf_trial *t, const bf_sample *offset, const bf_sample *value) {
  bf_index position;
  if (!bf_invert(&t->graph, &t->space, offset->expr, value->expr, &position)) return false;
  int64_t vars[BF_SLOT_COUNT] = {0};
  for (int64_t p = 0; p < t->points; p++) {
    int64_t found[BF_TEST_AXES];
    bf_test_position(&t->space, p, vars);
    for (int axis = 0; axis < BF_TEST_AXES; axis++) {
      found[axis] = bf_test_value(t, position.at[axis], vars);
      assert_in_range(found[axis], 0, t->space.dims[axis] - 1);
    }
    if (offset->at[bf_test_offset(&t->space, found)] != value->at[p]) fail_msg("seed %d", (int)t->seed);
  }
  return true;
}

static void transpositions_are_right_and_most_are_inverted(void **state) {
  (void)state;
  int inverted = 0;
  for (int seed = 0; seed < SEEDS; seed++) {
    bf_trial t;
    bf_trial_begin(&t, seed);
    bf_sample offset = offsets_in(&t);
    bf_sample value = offset;
    for (int j = 0; j <= seed % 3; j++) transpose(&t, &offset);
    if (seed % 2) transpose(&t, &value);
    bf_assert_sample(&t, &offset);
    inverted += inverts(&t, &offset, &value);
    bf_trial_end(&t);
  }
  assert_true(inverted > SEEDS / 2);
}

static void no_formula_is_inverted_wrongly(void **state) {
  (void)state;
  int inverted = 0;
  for (int seed = 0; seed < SEEDS; seed++) {
    bf_trial t;
    bf_trial_begin(&t, seed);
    bf_sample offset = bf_random_index(&t, 1 + seed % 3);
    bf_sample value = seed % 2 ? offset : bf_random_below(&t, 4);
    inverted += inverts(&t, &offset, &value);
    bf_trial_end(&t);
  }
  assert_in_range(inverted, SEEDS / 20, SEEDS - SEEDS / 20);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(formulas_keep_their_values_and_ranges),
      cmocka_unit_test(a_reshape_and_back_leaves_no_division),
      cmocka_unit_test(transpositions_are_right_and_most_are_inverted),
      cmocka_unit_test(no_formula_is_inverted_wrongly),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
