// The evaluator on graphs that passes make and that no ONNX operator does.
#include "compiler/evaluate.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "compiler/lower/build.h"

static int make_graph(void **state) {
  *state = bf_alloc(1, sizeof(bf_graph));
  bf_graph_init(*state);
  return 0;
}

static int free_graph(void **state) {
  bf_graph_free(*state);
  free(*state);
  return 0;
}

// Element i is `first` + i.
static bf_node *counting(bf_graph *graph, const bf_shape *shape, int first) {
  const int64_t count = bf_shape_count(shape);
  float *values = bf_arena_alloc(&graph->arena, (size_t)count, sizeof *values);
  for (int64_t i = 0; i < count; i++) values[i] = (float)(first + i);
  return bf_constant(graph, &(bf_tensor){BF_F32, *shape, values});
}

// A weight [depth, columns], times a scale for each column, as zero-padded tiles of 16 x 8 in one flat tensor.
static void check_packing(bf_graph *graph, int64_t depth, int64_t columns) {
  bf_pool *pool = &graph->pool;
  const bf_shape tiles = {4, {bf_ceil_div(columns, 8), bf_ceil_div(depth, 16), 8, 16}},
                 flat = {1, {bf_shape_count(&tiles)}};
  const bf_index at = bf_unflatten(pool, bf_output_axes(pool, &flat).at[0], &tiles);
  bf_expr k = bf_binary(pool, BF_ADD, bf_affine(pool, at.at[1], 16, 0), at.at[3]);
  bf_expr n = bf_binary(pool, BF_ADD, bf_affine(pool, at.at[0], 8, 0), at.at[2]);
  bf_expr weight = bf_load(graph, counting(graph, BF_SHAPE(depth, columns), 1), BF_AT(k, n));
  bf_expr scale = bf_load(graph, counting(graph, BF_SHAPE(columns), 2), BF_AT(n));
  bf_node *packed = bf_map(graph, BF_F32, &flat, bf_binary(pool, BF_MUL, weight, scale));

  float *got = bf_arena_alloc(&graph->arena, (size_t)flat.dims[0], sizeof *got);
  assert_null(bf_node_write(graph, packed, got));
  for (int64_t i = 0; i < flat.dims[0]; i++) {
    const int64_t row = i / 128 % tiles.dims[1] * 16 + i % 16, column = i / 128 / tiles.dims[1] * 8 + i / 16 % 8;
    const int64_t want = row < depth && column < columns ? (row * columns + column + 1) * (column + 2) : 0;
    if (got[i] != (float)want) fail_msg("%d x %d: element %d is %g", (int)depth, (int)columns, (int)i, got[i]);
  }
}

static void packs_weights_of_any_size(void **state) {
  static const int64_t sizes[][2] = {{1, 1}, {16, 8}, {17, 7}, {64, 8}, {65, 8}, {71, 37}, {3, 530}};
  for (size_t i = 0; i < BF_COUNT(sizes); i++) check_packing(*state, sizes[i][0], sizes[i][1]);
}

// Each float16 value, and the points just below, at and just above the midpoint to the next.
static void rounds_to_the_nearest_even_float16(void **state) {
  enum { FINITE = 0x7c00, POINTS = 4 };
  bf_graph *graph = *state;
  const bf_shape shape = {1, {FINITE * POINTS}};
  double *values = bf_arena_alloc(&graph->arena, FINITE * POINTS, sizeof *values);
  for (int code = 0; code < FINITE; code++) {
    const double unit = ldexp(1, (int)bf_max(code >> 10, 1) - 25),
                 value = unit * (code < 1024 ? code : 1024 + code % 1024);
    const double middle = value + unit / 2;
    memcpy(values + code * POINTS, (double[]){value, nextafter(middle, 0), middle, -nextafter(middle, INFINITY)},
           POINTS * sizeof(double));
  }
  const bf_index at = bf_output_axes(&graph->pool, &shape);
  bf_expr value = bf_load(graph, bf_constant(graph, &(bf_tensor){BF_F64, shape, values}), &at);
  uint16_t *got = bf_arena_alloc(&graph->arena, FINITE * POINTS, sizeof *got);
  assert_null(bf_node_write(graph, bf_map(graph, BF_F16, &shape, bf_cast(&graph->pool, BF_F16, value)), got));
  for (int code = 0; code < FINITE; code++) {
    const uint16_t want[POINTS] = {code, code, code + code % 2, 0x8000 | (code + 1)};
    assert_memory_equal(got + code * POINTS, want, sizeof want);
  }
}

static bf_node *squared(bf_graph *graph, bf_node *x) {
  const bf_index at = bf_output_axes(&graph->pool, &x->shape);
  bf_expr value = bf_load(graph, x, &at);
  return bf_map(graph, x->dtype, &x->shape, bf_binary(&graph->pool, BF_MUL, value, value));
}

static void keeps_no_large_intermediate(void **state) {
  bf_graph *graph = *state;
  bf_node *between = squared(graph, counting(graph, BF_SHAPE(1 << 16), 0)), *last = squared(graph, between);
  float *written = bf_arena_alloc(&graph->arena, 1 << 16, sizeof *written);
  assert_null(bf_node_write(graph, last, written));
  assert_true(written[3] == 81);
  assert_null(last->data);
  bf_tensor kept;
  assert_null(bf_node_data(graph, last, &kept));
  assert_ptr_equal(kept.data, last->data);
  assert_memory_equal(kept.data, written, bf_tensor_bytes(&kept));
  assert_null(between->data);
}

// out[m, b, n] = sum of a[b, m + k - 1] * w[k, n, b]: the batch axis in the middle, a padded load, no whole tile.
static void contracts_over_any_arrangement_of_axes(void **state) {
  enum { M = 37, B = 2, N = 11, K = 5 };
  bf_graph *graph = *state;
  bf_pool *pool = &graph->pool;
  const bf_index at = bf_output_axes(pool, BF_SHAPE(M, B, N));
  bf_expr k = bf_reduced_axes(pool, BF_SHAPE(K)).at[0];
  bf_expr source = bf_binary(pool, BF_ADD, at.at[0], bf_affine(pool, k, 1, -1));
  bf_expr a = bf_load(graph, counting(graph, BF_SHAPE(B, M), 1), BF_AT(at.at[1], source));
  bf_expr w = bf_load(graph, counting(graph, BF_SHAPE(K, N, B), -50), BF_AT(k, at.at[2], at.at[1]));
  float got[M][B][N];
  bf_node *sum = bf_reduce(graph, BF_ADD, BF_F32, BF_SHAPE(M, B, N), BF_SHAPE(K), bf_binary(pool, BF_MUL, w, a));
  assert_null(bf_node_write(graph, sum, got));
  for (int i = 0; i < M * B * N; i++) {
    const int m = i / (B * N), b = i / N % B, n = i % N;
    int want = 0;
    for (int tap = m ? 0 : 1; tap < K && m + tap - 1 < M; tap++)
      want += (b * M + m + tap) * ((tap * N + n) * B + b - 50);
    assert_int_equal((int)got[m][b][n], want);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(packs_weights_of_any_size, make_graph, free_graph),
      cmocka_unit_test_setup_teardown(rounds_to_the_nearest_even_float16, make_graph, free_graph),
      cmocka_unit_test_setup_teardown(keeps_no_large_intermediate, make_graph, free_graph),
      cmocka_unit_test_setup_teardown(contracts_over_any_arrangement_of_axes, make_graph, free_graph),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
