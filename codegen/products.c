// Writes the bodies that use gemm.cuh and attention.cuh, with their scores and epilogues.
#include <inttypes.h>
#include <math.h>

#include "codegen/operands.h"

enum { MAX_LIGHT_SIZE = 24 };

const char *bf_math_type(bf_math math) {
  static const char *const types[] = {"bf_tf32x3_math", "bf_tf32_math", "bf_f16_math", "bf_bf16_math"};
  return types[math];
}

static bool is_light(const bf_op *op) {
  bf_exprs all = {0};
  for (size_t j = 0; j < op->stores.count; j++) bf_expr_list(&op->stores.items[j].value, 1, &all);
  size_t size = 0;
  for (size_t j = 0; j < all.count; j++)
    size += all.items[j]->op >= BF_SQRT && all.items[j]->op <= BF_ATANH ? MAX_LIGHT_SIZE : 1;
  BF_RELEASE(all);
  return size <= MAX_LIGHT_SIZE;
}

// The stores of values, or else those of a split's statistics, which are sums[0] and sums[1].
static void write_product_stores(bf_writer *w, bool values) {
  const bf_op *op = w->op;
  int width = values ? op->kernel.vector : 1;
  bf_variable(w, BF_VAR_ROW, "row", op->rows);
  bf_expr lane = bf_imod(w->pool, bf_var(w->pool, BF_VAR_COLUMN, op->columns), width);
  bf_assignment *stores = bf_arena_alloc(&w->arena, op->stores.count, sizeof *stores);
  size_t count = 0;
  for (size_t j = 0; j < op->stores.count; j++) {
    const bf_store *store = &op->stores.items[j];
    if (values != (store->what == BF_STORES_VALUE)) continue;
    stores[count++] = bf_lower_store(w, store, values ? lane : bf_int(w->pool, store->what == BF_STORES_TOTAL));
  }
  bf_runs runs = {
      1, width, {bf_variable(w, BF_VAR_COLUMN, "run", op->columns / width)}, {bf_bool(w->pool, true)}, values};
  bf_write_stores(w, stores, count, &runs, NULL);
}

void bf_write_epilogue(bf_writer *writer) {
  bf_open(writer, "const auto epilogue = bf_moves<%s%s>([&](int batch, int row, int run)",
          writer->op->across ? "BF_ACROSS" : "BF_COMPUTED", is_light(writer->op) ? " | BF_LIGHT" : "");
  write_product_stores(writer, true);
  bf_close(writer, ");");
}

void bf_write_gemm(bf_writer *writer) {
  bf_writer *w = writer;
  const bf_op *op = w->op;
  const bf_kernel *k = &op->kernel;
  bf_variable(w, BF_VAR_BATCH, "batch", op->batches);
  bf_line(w,
          "typedef bf_gemm<%s, /* size */ %" PRId64 ", %" PRId64 ", %" PRId64 ", /* tile */ %" PRId64 ", %" PRId64
          ", /* warps */ %d, %d, /* pipeline */ %d, %d, /* vector */ %d> kernel;",
          bf_math_type(op->math), op->rows, op->columns, op->depth, k->rows, k->columns, k->warp_rows, k->warp_columns,
          k->step, k->stages, k->vector);
  bf_matrix a = {"a", &op->a, BF_VAR_ROW, BF_VAR_DEPTH, op->rows, k->rows, k->step};
  if (op->a.resident) bf_write_resident(w, &a);
  if (!op->a.resident) bf_write_streamed(w, &a);
  bf_write_streamed(w, &(bf_matrix){"b", &op->b, BF_VAR_COLUMN, BF_VAR_DEPTH, op->columns, k->columns, k->step});
  bf_write_epilogue(w);
  bf_line(w, "kernel::run(task, a, b, epilogue);");
}

const char *bf_mask_arguments(bf_writer *writer) {
  const bf_op *op = writer->op;
  return bf_arena_printf(&writer->arena, "/* zero empty rows */ %s, bf_causal<%" PRId64 ", %" PRId64 ">",
                         op->zero_empty_rows ? "true" : "false", op->causal_period, op->causal_offset);
}

void bf_write_score(bf_writer *writer) {
  bf_writer *w = writer;
  const bf_op *op = w->op;
  bf_line(w, "const float sharpness = %s;", bf_name(w, bf_number(w->pool, BF_F32, op->score_factor * M_LOG2E)));
  bf_open(w, "const auto score = [&](int batch, int row, int pair)");
  bf_variable(w, BF_VAR_ROW, "row", op->rows);
  bf_expr score =
      bf_lower(w, op->score, bf_imod(w->pool, bf_var(w->pool, BF_VAR_KEY, bf_round_up(op->keys, op->kernel.step)), 2));
  bf_expr pair = bf_variable(w, BF_VAR_KEY, "pair", bf_round_up(op->keys, op->kernel.step) / 2);
  bf_expr lanes[2];
  for (int j = 0; j < 2; j++) {
    bf_expr key = bf_affine(w->pool, pair, 2, j);
    bf_expr inside = bf_within(w->pool, key, 0, op->keys);
    bf_expr exists = inside;
    if (op->live_keys) {
      bf_expr live = bf_binary(w->pool, BF_LT, key, bf_lower(w, op->live_keys, NULL));
      bf_expr added = bf_binary(w->pool, BF_LE, bf_int(w->pool, op->cached_keys), key);
      exists = bf_binary(w->pool, BF_AND, inside, bf_binary(w->pool, BF_OR, live, added));
    }
    lanes[j] =
        bf_select(w->pool, exists, bf_lane(w, score, BF_VAR_KEY, key, inside), bf_number(w->pool, BF_F32, -INFINITY));
  }
  bf_open_rest(w, lanes, 2);
  bf_compute(w, lanes, 2);
  for (int j = 0; j < 2; j++) bf_line(w, "sums[%d] = %s;", j, bf_name(w, lanes[j]));
  bf_close(w, ";");
  bf_close(w, ";");
}

static void write_cache_and_split(bf_writer *w) {
  const bf_op *op = w->op;
  bf_open(w, "const auto live = [&](int batch)");
  bf_expr live = op->live_keys ? bf_lower(w, op->live_keys, NULL) : bf_int(w->pool, 0);
  bf_compute(w, &live, 1);
  bf_line(w, "return (int)%s;", bf_name(w, live));
  bf_close(w, ";");
  bf_open(w, "const auto statistics = [&](int batch, int row, const float *sums)");
  write_product_stores(w, false);
  bf_close(w, ";");
}

// A cache's position is loaded once, and not before every copy. No task writes an input, so this needs no wait.
static void write_fixed_inputs(bf_writer *w) {
  bf_exprs loads = {0};
  bf_op_loads(w->plan, w->op, &loads);
  for (size_t j = 0; j < loads.count; j++) {
    bf_expr load = loads.items[j];
    if (load->vars || load->depth > 1 || bf_buffer_find(w->plan, load->node)->place != BF_IN_INPUT) continue;
    load = bf_lower(w, load, NULL);
    bf_compute(w, &load, 1);
  }
  BF_RELEASE(loads);
}

void bf_write_attention(bf_writer *writer) {
  bf_writer *w = writer;
  const bf_op *op = w->op;
  const bf_kernel *k = &op->kernel;
  bf_variable(w, BF_VAR_BATCH, "batch", op->batches);
  bf_line(w,
          "typedef bf_attention<%s, /* size */ %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 ", /* tile */ %" PRId64
          ", %" PRId64 ", /* pipeline */ %d, %d, /* vector */ %d, /* splits */ %d, %s> kernel;",
          bf_math_type(op->math), op->rows, op->columns, op->depth, op->keys, k->rows, k->columns, k->step, k->stages,
          k->vector, op->splits, bf_mask_arguments(w));
  write_fixed_inputs(w);
  int64_t mma_depth = 2L * bf_chunk_elements(w->op);
  bf_write_streamed(w, &(bf_matrix){"q", &op->a, BF_VAR_ROW, BF_VAR_DEPTH, op->rows, k->rows, mma_depth});
  bf_write_streamed(w, &(bf_matrix){"k", &op->b, BF_VAR_KEY, BF_VAR_DEPTH, op->keys, k->step, mma_depth});
  bf_write_streamed(w, &(bf_matrix){"v", &op->v, BF_VAR_KEY, BF_VAR_COLUMN, op->keys, k->step, k->columns});
  bf_write_score(w);
  write_cache_and_split(w);
  bf_write_epilogue(w);
  bf_line(w,
          "kernel::template run</* cached keys */ %" PRId64
          ">(task, q, k, v, score, sharpness, live, statistics, epilogue);",
          op->cached_keys);
}
