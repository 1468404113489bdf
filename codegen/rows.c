// Writes the loops of a rows operator: maps, norms, softmax, pooling and matrix-vector products.
#include <inttypes.h>

#include "codegen/writer.h"
#include "kerneldb/catalogue.h"

enum { MAX_RUNS_AT_ONCE = 4, MAX_BATCHED_SIZE = 240 };

// Columns of a row for the group to store.
typedef struct span {
  int64_t columns, tile_columns;
  int width;
  const char *guard;
} span;

// A store keeps later loads behind it, so a thread takes a few runs at once: first all the loads, then all the stores.
static int runs_at_once(const bf_exprs *values, int64_t turns, int width) {
  bf_exprs all = {0};
  bf_expr_list(values->items, values->count, &all);
  int64_t size = 1;
  for (size_t j = 0; j < all.count; j++) {
    if (all.items[j]->vars & BF_BIT(BF_VAR_COLUMN)) size += all.items[j]->op == BF_REDUCE ? MAX_BATCHED_SIZE : 1;
  }
  BF_RELEASE(all);
  int count = (int)bf_max(1, bf_min(MAX_RUNS_AT_ONCE, MAX_BATCHED_SIZE / size / width));
  while (turns % count) count--;
  return count;
}

static void write_span(bf_writer *w, const bf_assignment *stores, size_t count, span s) {
  int threads = w->group.threads;
  bf_exprs values = {0};
  for (size_t j = 0; j < count; j++) {
    BF_PUSH(values, stores[j].value);
    BF_PUSH(values, stores[j].offset);
  }
  bf_compute_shared(w, values.items, values.count, BF_VAR_COLUMN);
  int64_t turns = bf_ceil_div(s.tile_columns / s.width, threads);
  int64_t tiles = bf_ceil_div(s.columns, s.tile_columns);
  bf_runs runs = {.count = runs_at_once(&values, turns, s.width), .width = s.width};
  BF_RELEASE(values);
  int64_t extent = (tiles * turns - (runs.count - 1)) * threads;
  bf_expr run = bf_variable(w, BF_VAR_COLUMN, "run", extent);
  for (int j = 0; j < runs.count; j++) {
    runs.runs[j] = bf_affine(w->pool, run, 1, (int64_t)j * threads);
    runs.gates[j] = bf_within(w->pool, runs.runs[j], 0, s.columns / s.width);
  }
  const char *type = bf_counter_type(extent);
  bf_line(w, "#pragma unroll 1");
  bf_open(w, "for (%s turn = 0; turn < %" PRId64 "; turn += %d)", type, turns, runs.count);
  const char *first = tiles > 1 ? bf_arena_printf(&w->arena, "(%s)(task.tile %% %" PRId64 ") * %" PRId64 " + ", type,
                                                  tiles, turns * threads)
                                : "";
  bf_line(w, "const %s run = %s%d * turn + group.lane;", type, first, threads);
  bf_write_stores(w, stores, count, &runs, s.guard);
  bf_close(w, "");
}

static void open_group(bf_writer *w, const char *comment, bf_group group) {
  w->group = group;
  bf_open(w, "/* %s */", comment);
  bf_line(w, "const bf_group<%d, %s, BF_BODY_SHARED> group;", group.threads, group.across ? "true" : "false");
}

static void write_locals(bf_writer *w) {
  const bf_op *op = w->op;
  for (size_t j = 0; j < op->locals.count; j++) {
    const char *type = bf_memory_type(op->locals.items[j].dtype);
    bf_line(w, "%s *const local%zu = bf_shared_at<%s>(%" PRId64 ");", type, j, type, bf_local_offset(op, j));
  }
  open_group(w, "What every row reads goes to shared memory.", (bf_group){BF_THREADS, false});
  for (size_t j = 0; j < op->locals.count; j++) {
    const bf_local *local = &op->locals.items[j];
    int64_t count = local->node->shape.dims[0];
    bf_store store = {local->node, {1, {bf_var(w->pool, BF_VAR_COLUMN, count)}}, local->value};
    bf_assignment lowered = bf_lower_store(w, &store, NULL);
    int width = count % 4 ? 1 : 4;
    write_span(w, &lowered, 1, (span){count, count, width, NULL});
  }
  bf_close(w, "");
  bf_line(w, "__syncthreads();");
}

void bf_write_rows(bf_writer *writer) {
  bf_writer *w = writer;
  const bf_op *op = w->op;
  const bf_kernel *kernel = &op->kernel;
  bf_line(w, "task.wait();");
  if (op->locals.count > 0) write_locals(w);
  bf_assignment *stores = bf_arena_alloc(&w->arena, op->stores.count, sizeof *stores);
  for (size_t j = 0; j < op->stores.count; j++) stores[j] = bf_lower_store(w, &op->stores.items[j], NULL);

  open_group(w, "Each group of threads takes a row at a time.", (bf_group){kernel->group, op->across});
  int at_once = BF_THREADS / kernel->group;
  const char *type = bf_counter_type(op->rows + kernel->rows);
  bool ragged = op->rows % kernel->rows != 0;
  bf_variable(w, BF_VAR_ROW, "row", op->rows);
  bf_line(w, "const %s first_row = (%s)(task.tile / %" PRId64 ") * %" PRId64 ";", type, type,
          bf_ceil_div(op->columns, kernel->columns), kernel->rows);
  bf_line(w, "#pragma unroll 1");
  bf_open(w, "for (%s down = 0; down < %" PRId64 "; down += %d)", type, kernel->rows, at_once);
  if (ragged) {  // groups past the end repeat the last row, since the block's barriers need them
    bf_line(w, "if (first_row + down >= %" PRId64 ") break;", op->rows);
    bf_line(w, "const bool exists = first_row + down + group.row < %" PRId64 ";", op->rows);
    bf_line(w, "const %s row = exists ? first_row + down + group.row : %" PRId64 ";", type, op->rows - 1);
  } else {
    bf_line(w, "const %s row = first_row + down + group.row;", type);
  }
  write_span(w, stores, op->stores.count,
             (span){op->columns, kernel->columns, kernel->vector, ragged ? "exists" : NULL});
  bf_close(w, "");
  bf_close(w, "");
}
