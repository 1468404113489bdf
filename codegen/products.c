// Writes the operands, scores and epilogues that the templates in gemm.cuh and attention.cuh are given.
#include <inttypes.h>
#include <math.h>

#include "codegen/writer.h"

enum { MAX_LIGHT_SIZE = 24, NORM_RUN = 4, MAX_NORM_ROWS = 4, MAX_NORM_ELEMENTS = 48 };

const char *bf_math_type(bf_math math) {
  static const char *const types[] = {"bf_tf32x3_math", "bf_tf32_math", "bf_f16_math", "bf_bf16_math"};
  return types[math];
}

// A matrix as the kernel walks it: tiles pad both of its sides.
typedef struct matrix {
  const char *name;
  const bf_operand *operand;
  int row_slot, run_slot;
  int64_t rows, tile_rows, tile_width;
} matrix;

static int chunk_elements(const bf_writer *w) {
  return BF_VECTOR_BYTES / (int)bf_dtype_size(bf_math_dtype(w->op->math));
}

// The elements of chunk `chunk` of a row, with zeros past its end and where `row_gate` is false.
static void chunk_lanes(bf_writer *w, const matrix *m, bf_expr value, bf_expr row_gate, bf_expr *lanes) {
  int width = chunk_elements(w);
  bf_expr chunk = bf_variable(w, m->run_slot, "chunk", bf_round_up(m->operand->width, m->tile_width) / width);
  for (int j = 0; j < width; j++) {
    bf_expr at = bf_affine(w->pool, chunk, width, j);
    bf_expr gate = bf_binary(w->pool, BF_AND, row_gate, bf_within(w->pool, at, 0, m->operand->width));
    lanes[j] = bf_zero_unless(w->graph, gate, bf_lane(w, value, m->run_slot, at, gate));
  }
}

static void write_tile_store(bf_writer *w, const bf_expr *lanes, int count, const char *guard, const char *to) {
  bf_dtype dtype = bf_math_dtype(w->op->math);
  bf_expr values[BF_MAX_LANES];
  for (int j = 0; j < count; j++) values[j] = bf_unrounded(lanes[j], dtype);
  bf_compute(w, values, (size_t)count);
  bf_text text = {0};
  for (int j = 0; j < count; j++) bf_text_printf(&text, ", %s", bf_narrowed(w, dtype, values[j]));
  bf_line(w, "%sbf_store(bf_shared_at<%s>(%s)%s);", guard, bf_memory_type(dtype), to, bf_text_string(&text));
  bf_text_free(&text);
}

static void write_chunk(bf_writer *w, const matrix *m, bf_expr value, bf_expr inside, bool copied) {
  bf_expr lanes[BF_MAX_LANES] = {0};
  chunk_lanes(w, m, value, inside, lanes);
  if (!copied || !lanes[0] || lanes[0]->op != BF_LOAD) {
    write_tile_store(w, lanes, chunk_elements(w), "", "to");
    return;
  }
  bf_compute(w, lanes[0]->args, 2);
  bf_line(w, "bf_copy(to, %s, %s, %s);", bf_array_of(w, lanes[0]->node)->name, bf_name(w, lanes[0]->args[1]),
          bf_name(w, lanes[0]->args[0]));
}

static void write_streamed(bf_writer *w, const matrix *m) {
  const bf_operand *operand = m->operand;
  bool mixed = operand->copied && operand->value->op == BF_SELECT;
  bf_open(w, "const auto %s = bf_moves<%s%s%s>([&](u32 to, int batch, int row, int chunk)", m->name,
          operand->copied && !mixed ? "BF_COPIED" : "BF_COMPUTED", operand->across ? " | BF_ACROSS" : "",
          operand->constant ? " | BF_CONSTANT" : "");
  bf_expr row = bf_variable(w, m->row_slot, "row", bf_round_up(m->rows, m->tile_rows));
  bf_expr inside = bf_within(w->pool, row, 0, m->rows);
  bf_expr value = bf_lane(w, bf_lower(w, operand->value, NULL), m->row_slot, row, inside);
  if (mixed && value->op == BF_SELECT) {  // rows past the end take the copy too, which fills them with zeros
    bf_expr copies = bf_binary(w->pool, BF_OR, value->args[0], bf_unary(w->pool, BF_NOT, inside));
    bf_compute(w, &copies, 1);
    bf_open(w, "if (%s)", bf_name(w, copies));
    write_chunk(w, m, value->args[1], inside, true);
    bf_line(w, "return;");
    bf_close(w, "");
    value = value->args[2];
  }
  write_chunk(w, m, value, inside, operand->copied && !mixed);
  bf_close(w, ");");
}

// A norm. Each warp takes a few rows at once, and keeps them in registers from the first pass to the last.
static void write_norm_rows(bf_writer *w, const matrix *m, bf_expr value, int rows, int64_t turns) {
  bf_expr first = bf_variable(w, m->row_slot, "row", bf_round_up(m->rows, m->tile_rows));
  bf_line(w, "const int row = first_row + down + %d * group.row;", rows);
  bf_expr values[MAX_NORM_ROWS];
  bf_exprs lanes = {0};
  for (int r = 0; r < rows; r++) {
    bf_expr row = bf_binary(w->pool, BF_MIN, bf_affine(w->pool, first, 1, r), bf_int(w->pool, m->rows - 1));
    values[r] = bf_lane(w, value, m->row_slot, row, NULL);
    for (int64_t j = 0; j < turns * NORM_RUN; j++) {
      bf_expr at = bf_affine(w->pool, bf_own_run(w, j / NORM_RUN), NORM_RUN, j % NORM_RUN);
      bf_expr gate = bf_within(w->pool, at, 0, m->operand->width);
      BF_PUSH(lanes, bf_zero_unless(w->graph, gate, bf_lane(w, values[r], m->run_slot, at, gate)));
    }
  }
  bf_start_loads(w, lanes.items, lanes.count);
  bf_compute_shared(w, values, (size_t)rows, m->run_slot);
  int64_t padded = bf_round_up(m->operand->width, m->tile_width) / NORM_RUN;
  for (int64_t run = 0; run < rows * turns; run++) {
    int64_t ahead = run % turns * w->group.threads;
    const char *guard = bf_arena_printf(&w->arena, "if (group.lane < %" PRId64 ") ", padded - ahead);
    const char *to = bf_arena_printf(
        &w->arena, "kernel::resident_at(row - first_row + %" PRId64 ", %d * (group.lane + %" PRId64 "))", run / turns,
        NORM_RUN, ahead);
    write_tile_store(w, lanes.items + run * NORM_RUN, NORM_RUN, padded - ahead < w->group.threads ? guard : "", to);
  }
  BF_RELEASE(lanes);
}

// How many loads differ for every element.
static int64_t streams(bf_expr value, const matrix *m) {
  bf_exprs loads = {0};
  bf_expr_find(value, BF_LOAD, &loads);
  uint64_t both = BF_BIT(m->row_slot) | BF_BIT(m->run_slot);
  int64_t count = 0;
  for (size_t j = 0; j < loads.count; j++) count += (loads.items[j]->vars & both) == both;
  BF_RELEASE(loads);
  return bf_max(count, 1);
}

static bool write_resident_norm(bf_writer *w, const matrix *m) {
  int64_t runs = bf_round_up(m->operand->width, m->tile_width) / NORM_RUN;
  int threads = runs > 16 ? 32 : 16;
  int64_t turns = bf_ceil_div(runs, threads);
  bf_expr value = bf_lower(w, m->operand->value, NULL);
  if (m->operand->across || m->operand->width % NORM_RUN ||
      !bf_fits_registers(w, &value, 1, m->run_slot, m->operand->width, turns * NORM_RUN))
    return false;
  int groups = BF_THREADS / threads;
  int rows = (int)bf_min(MAX_NORM_ROWS, bf_max(1, MAX_NORM_ELEMENTS / (turns * NORM_RUN * streams(value, m))));
  while (m->tile_rows / groups % rows) rows--;
  w->group = (bf_group){.threads = threads, .run_width = NORM_RUN};
  bf_open(w, "const auto %s = bf_moves<BF_RESIDENT>([&](int batch, int first_row)", m->name);
  bf_line(w, "const bf_group<%d, false, kernel::RESIDENT_END> group;", threads);
  bf_line(w, "#pragma unroll 1");
  bf_open(w, "for (int down = 0; down < %" PRId64 "; down += %d)", m->tile_rows, groups * rows);
  write_norm_rows(w, m, value, rows, turns);
  bf_close(w, "");
  bf_close(w, ");");
  return true;
}

static void write_resident(bf_writer *w, const matrix *m) {
  if (write_resident_norm(w, m)) return;
  int64_t chunks = bf_round_up(m->operand->width, m->tile_width) / chunk_elements(w);
  int64_t threads = m->operand->across ? 1 : bf_min(chunks & -chunks, 8);  // 8 chunks are all the banks
  int at_once = (int)bf_min(m->tile_rows & -m->tile_rows, BF_THREADS / threads);
  w->group = (bf_group){.threads = BF_THREADS / at_once, .across = m->operand->across};
  bf_open(w, "const auto %s = bf_moves<BF_RESIDENT>([&](int batch, int first_row)", m->name);
  bf_line(w, "const bf_group<%d, %s, kernel::RESIDENT_END> group;", w->group.threads,
          w->group.across ? "true" : "false");
  bf_line(w, "#pragma unroll 1");
  bf_open(w, "for (int down = 0; down < %" PRId64 "; down += %d)", m->tile_rows, at_once);
  bf_variable(w, m->row_slot, "row", m->rows);
  bf_line(w, "const int row = min(first_row + down + group.row, %" PRId64 ");", m->rows - 1);
  bf_expr value = bf_lower(w, m->operand->value, NULL);
  bf_compute_shared(w, &value, 1, m->run_slot);
  bf_expr lanes[BF_MAX_LANES];
  chunk_lanes(w, m, value, bf_bool(w->pool, true), lanes);
  int64_t turns = bf_ceil_div(chunks, w->group.threads);
  bf_line(w, "#pragma unroll %" PRId64, bf_unroll_factor(turns, lanes, (size_t)chunk_elements(w)));
  bf_open(w, "for (int turn = 0; turn < %" PRId64 "; turn++)", turns);
  bf_line(w, "const int chunk = %d * turn + group.lane;", w->group.threads);
  if (chunks % w->group.threads) bf_line(w, "if (chunk >= %" PRId64 ") break;", chunks);
  write_tile_store(w, lanes, chunk_elements(w), "",
                   bf_arena_printf(&w->arena, "kernel::resident_at(down + group.row, %d * chunk)", chunk_elements(w)));
  bf_close(w, "");
  bf_close(w, "");
  bf_close(w, ");");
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
  matrix a = {"a", &op->a, BF_VAR_ROW, BF_VAR_DEPTH, op->rows, k->rows, k->step};
  if (op->a.resident) write_resident(w, &a);
  if (!op->a.resident) write_streamed(w, &a);
  write_streamed(w, &(matrix){"b", &op->b, BF_VAR_COLUMN, BF_VAR_DEPTH, op->columns, k->columns, k->step});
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
  int64_t mma_depth = 2L * chunk_elements(w);
  write_streamed(w, &(matrix){"q", &op->a, BF_VAR_ROW, BF_VAR_DEPTH, op->rows, k->rows, mma_depth});
  write_streamed(w, &(matrix){"k", &op->b, BF_VAR_KEY, BF_VAR_DEPTH, op->keys, k->step, mma_depth});
  write_streamed(w, &(matrix){"v", &op->v, BF_VAR_KEY, BF_VAR_COLUMN, op->keys, k->step, k->columns});
  bf_write_score(w);
  write_cache_and_split(w);
  bf_write_epilogue(w);
  bf_line(w,
          "kernel::template run</* cached keys */ %" PRId64
          ">(task, q, k, v, score, sharpness, live, statistics, epilogue);",
          op->cached_keys);
}
