// Random integer formulas with their values at every point, and a plain evaluator to hold the IR against them.
#ifndef BF_TESTS_COMPILER_REFERENCE_H
#define BF_TESTS_COMPILER_REFERENCE_H

#include "compiler/rewrite.h"

enum { BF_TEST_AXES = 3, BF_TEST_MAX_POINTS = 512 };

// A graph, a random space of BF_TEST_AXES output axes, and the generator that made it.
typedef struct bf_trial {
  bf_graph graph;
  bf_pool *pool;
  uint64_t seed, random;
  bf_shape space;
  int64_t points;
} bf_trial;

void bf_trial_begin(bf_trial *trial, uint64_t seed);
void bf_trial_end(bf_trial *trial);
// From `low` to `high`, both included.
int64_t bf_trial_draw(bf_trial *trial, int64_t low, int64_t high);

// An expression, and what plain C makes of the same formula at each point of the space, in row-major order.
typedef struct bf_sample {
  bf_expr expr;
  int64_t at[BF_TEST_MAX_POINTS];
} bf_sample;

bf_sample bf_random_index(bf_trial *trial, int depth);
bf_sample bf_random_condition(bf_trial *trial, int depth);
// A random index that stays in [0, extent).
bf_sample bf_random_below(bf_trial *trial, int64_t extent);
// Fails the test unless the expression has the sample's value at every point.
void bf_assert_sample(const bf_trial *trial, const bf_sample *sample);

// The position of a row-major offset, and back.
void bf_test_position(const bf_shape *shape, int64_t offset, int64_t *position);
int64_t bf_test_offset(const bf_shape *shape, const int64_t *position);

// The element of an input.
int64_t bf_test_input(const bf_node *node, int64_t offset);
// The value of an index, a condition or an int64, given a value for each slot. It fails the test if an index leaves its
// range, a division gets a negative number, or a load is out of bounds.
int64_t bf_test_value(const bf_trial *trial, bf_expr expr, const int64_t *vars);

#endif
