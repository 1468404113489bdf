// Writes the statements that compute expressions.
//
// Vectors need no analysis of their own. A caller substitutes each lane's position, which gives one expression a lane.
// What the lanes have in common is then the same expression, and loads whose offsets differ by 1 are joined here.
#include <inttypes.h>

#include "codegen/writer.h"
#include "compiler/scalar.h"
#include "kerneldb/catalogue.h"
#include "kerneldb/cost.h"

enum { UNROLLED_SIZE = 600, MAX_UNROLL = 12, MAX_KEPT_WORDS = 128, MAX_KEPT_INSTRUCTIONS = 800 };

// An expression that is about to be computed.
typedef struct item {
  bf_expr expr;
  int round;      // a reduction comes a round after all that it needs; those of one round may share a loop
  int width;      // of the load that it is a lane of
  bf_expr start;  // the offset of that load
  bool listed;
} item;

typedef struct batch {
  bf_writer *w;
  bool shared;  // the group shares the reductions
  bf_table items;
  BF_VECTOR(item *) order;
} batch;

static void compute(bf_writer *w, const bf_expr *values, size_t count, bool shared);

static bool has_name(const bf_writer *w, bf_expr expr) {
  return expr->op == BF_CONST || expr->op == BF_VAR || bf_table_get(&w->names, &expr->id, sizeof expr->id);
}

static void set_name(bf_writer *w, bf_expr expr, const char *name) {
  bf_table_put(&w->names, &expr->id, sizeof expr->id, name);
  BF_PUSH(w->named, expr);
}

static const char *fresh_name(bf_writer *w) { return bf_arena_printf(&w->arena, "t%d", w->next_name++); }
static item *item_of(const batch *b, bf_expr expr) { return bf_table_get(&b->items, &expr->id, sizeof expr->id); }

// Appends the largest parts of `expr` that use none of `vars`, nor a variable that `expr` binds on the way there.
static void find_invariants(bf_expr expr, uint64_t vars, bf_table *seen, bf_exprs *out) {
  if (bf_table_get(seen, &expr->id, sizeof expr->id)) return;
  bf_table_put(seen, &expr->id, sizeof expr->id, expr);
  if (!(expr->vars & vars)) {
    BF_PUSH(*out, expr);
    return;
  }
  if (expr->op == BF_REDUCE) vars |= expr->args[0]->vars;
  for (int j = 0; j < expr->arg_count; j++) find_invariants(expr->args[j], vars, seen, out);
}

// What must have a name before the item can be computed.
static void find_inputs(const item *it, bf_exprs *out) {
  bf_expr expr = it->expr;
  if (expr->op == BF_REDUCE) {
    bf_table seen = {0};
    find_invariants(expr->args[1], expr->args[0]->vars, &seen, out);
    bf_table_free(&seen);
    return;
  }
  for (int j = 0; j < expr->arg_count; j++) BF_PUSH(*out, j == 1 && it->start ? it->start : expr->args[j]);
}

static int list(batch *b, bf_expr expr) {
  if (has_name(b->w, expr)) return 0;
  item *it = item_of(b, expr);
  if (!it) {
    it = bf_arena_copy(&b->w->arena, &(item){.expr = expr}, sizeof(item));
    bf_table_put(&b->items, &expr->id, sizeof expr->id, it);
  }
  if (it->listed) return it->round;
  it->listed = true;
  bf_exprs inputs = {0};
  find_inputs(it, &inputs);
  it->round = 0;
  for (size_t j = 0; j < inputs.count; j++) it->round = (int)bf_max(it->round, list(b, inputs.items[j]));
  it->round += expr->op == BF_REDUCE;
  BF_RELEASE(inputs);
  BF_PUSH(b->order, it);
  return it->round;
}

static bf_expr lane_load(bf_writer *w, bf_expr load, bf_expr start, int lane) {
  return bf_load_unchecked(w->graph, load->args[0], load->node, &(bf_index){1, {bf_affine(w->pool, start, 1, lane)}});
}

// Makes the load a lane of a vector of `width`, if all the other lanes are wanted too.
static bool join_lanes(batch *b, bf_expr load, int width) {
  bf_expr lane = bf_imod(b->w->pool, load->args[1], width);
  if (lane->op != BF_CONST) return false;
  bf_expr start = bf_affine(b->w->pool, load->args[1], 1, -lane->value.i);
  item *lanes[BF_MAX_LANES];
  for (int j = 0; j < width; j++) {
    lanes[j] = item_of(b, lane_load(b->w, load, start, j));
    if (!lanes[j] || lanes[j]->start || lanes[j]->expr->op != BF_LOAD) return false;
  }
  for (int j = 0; j < width; j++) {
    lanes[j]->start = start;
    lanes[j]->width = width;
  }
  return true;
}

static void write_load(bf_writer *w, const item *it) {
  bf_expr load = it->expr;
  const bf_array *array = bf_array_of(w, load->node);
  if (array->in_registers) {
    set_name(w, load, bf_arena_printf(&w->arena, "%s[%s]", array->name, bf_name(w, it->start)));
    return;
  }
  const char *name = fresh_name(w);
  bool gated = !bf_is_number(load->args[0], 1);
  bf_line(w, "const auto %s = bf_load<%d>(%s + %s%s%s);", name, it->width, array->name, bf_name(w, it->start),
          gated ? ", " : "", gated ? bf_name(w, load->args[0]) : "");
  bool narrow = load->node->dtype != load->type;
  const char *before = load->type == BF_BOOL ? "(bool)(" : narrow ? "bf_widen(" : "";
  for (int j = 0; j < it->width; j++) {
    set_name(w, lane_load(w, load, it->start, j),
             bf_arena_printf(&w->arena, "%s%s.at[%d]%s", before, name, j, *before ? ")" : ""));
  }
}

int64_t bf_unroll_factor(int64_t turns, const bf_expr *values, size_t count) {
  bf_exprs all = {0};
  bf_expr_list(values, count, &all);
  int64_t most = bf_max(1, bf_min(MAX_UNROLL, UNROLLED_SIZE / bf_max(1, (int64_t)all.count)));
  BF_RELEASE(all);
  for (int64_t factor = most; 2 * factor > most || factor == turns; factor--) {
    if (turns % factor == 0) return factor;
  }
  return bf_min(turns, (most + 1) / 2);
}

// What a reduction needs for one term: the factors of a float product that is summed, else the term.
static int term_inputs(bf_expr sum, bf_expr term, bf_expr *inputs) {
  bool fused = sum->value.i == BF_ADD && term->op == BF_MUL && bf_dtype_is_float(term->type);
  inputs[0] = fused ? term->args[0] : term;
  inputs[1] = fused ? term->args[1] : term;
  return fused ? 2 : 1;
}

static void write_update(bf_writer *w, bf_expr sum, const char *total, bf_expr term, bf_expr gate) {
  bf_expr inputs[2];
  const char *guard = bf_is_number(gate, 1) ? "" : bf_arena_printf(&w->arena, "if (%s) ", bf_name(w, gate));
  if (term_inputs(sum, term, inputs) == 2) {
    bf_line(w, "%s%s = bf_fma(%s, %s, %s);", guard, total, bf_name(w, inputs[0]), bf_name(w, inputs[1]), total);
  } else {
    bf_line(w, "%s%s = bf_%s(%s, %s);", guard, total, bf_expr_op_name((bf_expr_op)sum->value.i), total,
            bf_name(w, term));
  }
}

static int term_width(bf_writer *w, const bf_exprs *sums) {
  bf_exprs all = {0};
  bf_expr_list(sums->items, sums->count, &all);
  bf_expr var = sums->items[0]->args[0];
  int width = w->group.across ? 1 : bf_vector_width(w->plan, w->op, &all, var->vars, var->max + 1);
  BF_RELEASE(all);
  return width;
}

bf_expr bf_own_run(bf_writer *writer, int64_t turn) {
  int threads = writer->group.threads;
  return bf_affine(writer->pool, bf_variable(writer, BF_VAR_KEY, "group.lane", threads), 1, turn * threads);
}

// The terms of reductions over the same variable, in runs of `width`. Term j belongs to sum j / width % sums->count.
typedef struct terms {
  const bf_exprs *sums;
  int width;
  bf_exprs values, gates, wanted;
} terms;

static void add_run(bf_writer *w, terms *t, bf_expr run) {
  bf_expr var = t->sums->items[0]->args[0];
  bf_expr gate = bf_within(w->pool, run, 0, (var->max + 1) / t->width);
  BF_PUSH(t->wanted, gate);
  for (size_t j = 0; j < t->sums->count * (size_t)t->width; j++) {
    bf_expr sum = t->sums->items[j / (size_t)t->width];
    bf_expr term =
        bf_lane(w, sum->args[1], (int)var->value.i, bf_affine(w->pool, run, t->width, (int64_t)j % t->width), gate);
    BF_PUSH(t->values, term);
    BF_PUSH(t->gates, gate);
    bf_expr inputs[2];
    for (int k = 0, count = term_inputs(sum, term, inputs); k < count; k++) BF_PUSH(t->wanted, inputs[k]);
  }
}

static void write_updates(bf_writer *w, terms *t, const char *const *totals) {
  compute(w, t->wanted.items, t->wanted.count, false);
  for (size_t j = 0; j < t->values.count; j++) {
    size_t sum = j / (size_t)t->width % t->sums->count;
    write_update(w, t->sums->items[sum], totals[sum], t->values.items[j], t->gates.items[j]);
  }
  BF_RELEASE(t->values);
  BF_RELEASE(t->gates);
  BF_RELEASE(t->wanted);
}

// Each of `threads` takes its share of the terms.
static void write_term_loop(bf_writer *w, terms t, const char *const *totals, int threads) {
  int64_t turns = bf_ceil_div((t.sums->items[0]->args[0]->max + 1) / t.width, threads);
  int level = w->open_loops++;
  const char *name = bf_arena_printf(&w->arena, "k%d", level);
  add_run(w, &t, bf_variable(w, BF_VAR_LOOP + level, name, turns * threads));
  const char *type = bf_counter_type(turns * threads);
  bf_line(w, "#pragma unroll %" PRId64, bf_unroll_factor(turns, t.wanted.items, t.wanted.count));
  bf_open(w, "for (%s turn = 0; turn < %" PRId64 "; turn++)", type, turns);
  if (threads > 1) bf_line(w, "const %s %s = %d * turn + group.lane;", type, name, threads);
  if (threads == 1) bf_line(w, "const %s %s = turn;", type, name);
  write_updates(w, &t, totals);
  bf_close(w, "");
  w->open_loops--;
}

static void write_shared_terms(bf_writer *w, const bf_exprs *sums, const char *const *totals) {
  terms t = {.sums = sums, .width = w->group.run_width};
  int64_t count = sums->items[0]->args[0]->max + 1;
  if (t.width == 0 || count % t.width || count > (int64_t)BF_REGISTER_ROW * w->group.threads) {
    t.width = term_width(w, sums);
    write_term_loop(w, t, totals, w->group.threads);
    return;
  }
  for (int64_t turn = 0; turn * w->group.threads * t.width < count; turn++) add_run(w, &t, bf_own_run(w, turn));
  write_updates(w, &t, totals);
}

// Writes the reduction at `first` in the order, with the others of its round that have the same variable.
static void write_reductions(batch *b, size_t first) {
  bf_writer *w = b->w;
  const item *leader = b->order.items[first];
  bf_exprs sums = {0};
  for (size_t j = first; j < b->order.count; j++) {
    const item *it = b->order.items[j];
    if (it->expr->op == BF_REDUCE && it->round == leader->round && it->expr->args[0] == leader->expr->args[0])
      BF_PUSH(sums, it->expr);
  }
  const char **totals = bf_arena_alloc(&w->arena, sums.count, sizeof(const char *));
  for (size_t j = 0; j < sums.count; j++) {
    bf_expr sum = sums.items[j];
    bf_expr identity = bf_const(w->pool, sum->type, bf_scalar_identity((bf_expr_op)sum->value.i, sum->type));
    totals[j] = fresh_name(w);
    bf_line(w, "%s %s = %s;", bf_value_type(sum), totals[j], bf_name(w, identity));
  }
  int threads = b->shared ? w->group.threads : 1;
  if (b->shared) write_shared_terms(w, &sums, totals);
  if (!b->shared) write_term_loop(w, (terms){.sums = &sums, .width = 1}, totals, 1);
  for (size_t j = 0; j < sums.count; j++) {
    const char *combine = bf_expr_op_name((bf_expr_op)sums.items[j]->value.i);
    if (threads > 1) bf_line(w, "%s = group.reduce(%s, BF_COMBINE(%s));", totals[j], totals[j], combine);
    set_name(w, sums.items[j], totals[j]);
  }
  BF_RELEASE(sums);
}

static void write_item(batch *b, size_t at) {
  const item *it = b->order.items[at];
  if (it->expr->op == BF_REDUCE) {
    write_reductions(b, at);
  } else if (it->expr->op == BF_LOAD) {
    write_load(b->w, it);
  } else {
    const char *name = fresh_name(b->w);
    bf_line(b->w, "const %s %s = %s;", bf_value_type(it->expr), name, bf_formula(b->w, it->expr));
    set_name(b->w, it->expr, name);
  }
}

static void compute(bf_writer *w, const bf_expr *values, size_t count, bool shared) {
  batch b = {.w = w, .shared = shared};
  for (size_t j = 0; j < count; j++) list(&b, values[j]);
  for (size_t j = 0; j < b.order.count; j++) {
    item *it = b.order.items[j];
    it->listed = false;
    if (it->expr->op != BF_LOAD || it->start) continue;
    int width =
        bf_array_of(w, it->expr->node)->in_registers ? 1 : BF_VECTOR_BYTES / (int)bf_dtype_size(it->expr->node->dtype);
    while (width > 1 && !join_lanes(&b, it->expr, width)) width /= 2;
    if (width == 1) *it = (item){.expr = it->expr, .width = 1, .start = it->expr->args[1]};
  }
  b.order.count = 0;  // listed again, without the offsets of single lanes
  int rounds = 0;
  for (size_t j = 0; j < count; j++) rounds = (int)bf_max(rounds, list(&b, values[j]));
  for (int phase = 1; phase <= 2 * rounds + 1; phase++) {
    for (size_t j = 0; j < b.order.count; j++) {
      const item *it = b.order.items[j];
      if (2 * it->round + (it->expr->op != BF_REDUCE) == phase && !has_name(w, it->expr)) write_item(&b, j);
    }
  }
  bf_table_free(&b.items);
  BF_RELEASE(b.order);
}

void bf_compute(bf_writer *writer, const bf_expr *values, size_t count) { compute(writer, values, count, false); }

void bf_compute_shared(bf_writer *writer, const bf_expr *values, size_t count, int slot) {
  bf_table seen = {0};
  bf_exprs invariants = {0};
  for (size_t j = 0; j < count; j++) find_invariants(values[j], BF_BIT(slot), &seen, &invariants);
  compute(writer, invariants.items, invariants.count, true);
  bf_table_free(&seen);
  BF_RELEASE(invariants);
}

void bf_start_loads(bf_writer *writer, const bf_expr *values, size_t count) {
  bf_exprs all = {0};
  bf_exprs early = {0};
  bf_expr_list(values, count, &all);
  for (size_t j = 0; j < all.count; j++) {
    bf_expr load = all.items[j];
    if (load->op != BF_LOAD || bf_array_of(writer, load->node)->in_registers) continue;
    if (!load->args[0]->reads && !load->args[1]->reads && !(load->vars >> BF_SLOT_BOUND)) BF_PUSH(early, load);
  }
  bf_compute(writer, early.items, early.count);
  BF_RELEASE(all);
  BF_RELEASE(early);
}

void bf_open_rest(bf_writer *writer, const bf_expr *values, size_t count) {
  bf_start_loads(writer, values, count);
  bf_open(writer, "return [=, &task](float *sums)");
}

bool bf_fits_registers(bf_writer *writer, const bf_expr *values, size_t count, int slot, int64_t length,
                       int64_t elements) {
  bf_exprs all = {0};
  bf_expr_list(values, count, &all);
  bool passes_twice = false;
  int64_t words = 0;
  double instructions = 0;
  for (size_t j = 0; j < all.count; j++) {
    bf_expr expr = all.items[j];
    bool varies = expr->vars & BF_BIT(slot);
    if (expr->op == BF_REDUCE && varies) words += MAX_KEPT_WORDS;
    if (expr->op == BF_REDUCE) passes_twice |= expr->args[0]->max + 1 == length;
    if (expr->op == BF_LOAD && varies) words += bf_dtype_size(expr->type) > 4 ? 2 : 1;
    bf_work work = {0};
    bf_add_work(writer->plan, &work, expr, varies);
    instructions += work.instructions;
  }
  BF_RELEASE(all);
  return passes_twice && elements <= BF_REGISTER_ROW && words * elements <= MAX_KEPT_WORDS &&
         instructions * (double)elements <= MAX_KEPT_INSTRUCTIONS;
}

bf_expr bf_lane(bf_writer *writer, bf_expr value, int slot, bf_expr at, bf_expr gate) {
  bf_rewriter rewriter = {.graph = writer->graph, .gate = gate, .only = BF_BIT(slot)};
  rewriter.vars[slot] = at;
  value = bf_rewrite(&rewriter, value);
  bf_rewriter_free(&rewriter);
  return value;
}
