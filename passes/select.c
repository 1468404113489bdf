// Picks each operator's kernel. The fastest is the one that would finish first with the GPU to itself. A wave whose
// fastest kernels need more blocks than the resource capacity tries resource-efficient ones, and keeps them if the wave
// then ends sooner.
#include <assert.h>
#include <math.h>
#include <string.h>

#include "kerneldb/catalogue.h"
#include "kerneldb/cost.h"
#include "kerneldb/hopper.h"
#include "kerneldb/target.h"
#include "passes/passes.h"

// Each task adds signals and polls, so of two equal times the one with fewer tasks wins.
#define TASK_PENALTY_US 0.001
// A wave tries deadlines for its tasks that rise by this factor.
#define DEADLINE_STEP 1.15

// What leaving the persistent launch and coming back costs: two more starts, and no weights in flight across them.
#define CUT_US 5.0
// A map that takes this long is bound by memory, and does better with several blocks on each SM.
#define LONG_MAP_US 30.0

enum { MAX_TASKS = 1 << 26 };

typedef struct choice {
  bf_op *op;
  const bf_kernel *fastest, *trial;
} choice;

static double task_time(const bf_kernel *k) { return k->task_us + BF_DISPATCH_US; }
static double resource(const bf_kernel *k) { return task_time(k) * (double)k->tasks; }

static double time_alone(const bf_kernel *k, int width) {
  return task_time(k) * (double)bf_ceil_div(k->tasks, width) + TASK_PENALTY_US * (double)bf_min(k->tasks, 4L * width);
}

static void find_fastest(choice *c, int width) {
  c->fastest = c->op->candidates.items;
  for (size_t j = 1; j < c->op->candidates.count; j++) {
    if (time_alone(&c->op->candidates.items[j], width) < time_alone(c->fastest, width))
      c->fastest = &c->op->candidates.items[j];
  }
}

// Gives the operator a launch of its own if the level allows one and it pays.
// BLOCKFUSE_HOPPER=always or never overrides the cost model, for tests and measurements.
static void consider_own_launch(const bf_plan *plan, choice *c, int width) {
  bf_level level = plan->options->level;
  if (level != BF_LEVEL_AUTO && level != BF_LEVEL_0) return;
  const char *wish = getenv("BLOCKFUSE_HOPPER");
  double time = time_alone(c->fastest, width);
  bf_kernel hopper;
  if (c->op->kind == BF_OP_ROWS && c->op->weights.count == 0 && time > LONG_MAP_US && width == plan->target->sms) {
    find_fastest(c, bf_resource_capacity(plan->target));
    c->op->own_launch = true;
  } else if (!(wish && strcmp(wish, "never") == 0) && bf_hopper_candidate(plan, c->op, &hopper)) {
    double extra = 2 * BF_LOAD_US + (level == BF_LEVEL_AUTO ? CUT_US : 0);
    c->op->own_launch = (wish && strcmp(wish, "always") == 0) || time_alone(&hopper, width) + extra < time;
    size_t fastest = c->op->own_launch ? c->op->candidates.count : (size_t)(c->fastest - c->op->candidates.items);
    BF_PUSH(c->op->candidates, hopper);
    c->fastest = &c->op->candidates.items[fastest];
  }
}

static void find_candidates(const bf_plan *plan, choice *c, int width) {
  if (c->op->kind == BF_OP_ROWS) bf_rows_candidates(plan, c->op, &c->op->candidates);
  if (c->op->kind == BF_OP_GEMM) bf_gemm_candidates(plan, c->op, &c->op->candidates);
  if (c->op->kind == BF_OP_ATTENTION) bf_attention_candidates(plan, c->op, &c->op->candidates);
  if (c->op->kind == BF_OP_CALL) bf_call_candidates(plan, c->op, &c->op->candidates);
  assert(c->op->candidates.count > 0);
  find_fastest(c, width);
  consider_own_launch(plan, c, width);
  c->trial = c->fastest;
}

// The least time x resource among the candidates whose tasks meet the deadline.
static const bf_kernel *efficient(const choice *c, double deadline) {
  const bf_kernel *best = c->fastest;
  for (size_t j = 0; j < c->op->candidates.count && !c->op->own_launch; j++) {
    const bf_kernel *k = &c->op->candidates.items[j];
    if (!k->hopper && task_time(k) <= deadline && resource(k) < resource(best)) best = k;
  }
  return best;
}

// When the trial kernels would end, with each task going to the least busy of `width` SMs.
static double wave_time(const choice *wave, size_t count, int width) {
  double *busy = bf_alloc((size_t)width, sizeof *busy);
  double end = 0;
  double everywhere = 0;
  for (size_t j = 0; j < count; j++) {
    const bf_kernel *k = wave[j].trial;
    if (wave[j].op->own_launch) continue;
    int64_t full_turns = k->tasks / width;
    everywhere += task_time(k) * (double)full_turns;
    for (int64_t task = 0; task < k->tasks % width; task++) {
      int idlest = 0;
      for (int sm = 1; sm < width && busy[idlest] > 0; sm++) idlest = busy[sm] < busy[idlest] ? sm : idlest;
      busy[idlest] += task_time(k);
      end = fmax(end, busy[idlest]);
    }
  }
  free(busy);
  return everywhere + end;
}

static void keep_trials(choice *wave, size_t count) {
  for (size_t j = 0; j < count; j++) {
    wave[j].op->kernel = *wave[j].trial;
    wave[j].op->chosen = (size_t)(wave[j].trial - wave[j].op->candidates.items);
    wave[j].op->fastest = (size_t)(wave[j].fastest - wave[j].op->candidates.items);
    wave[j].op->resource_efficient = wave[j].trial != wave[j].fastest;
  }
}

static void select_wave(const bf_plan *plan, choice *wave, size_t count, int width) {
  int64_t blocks = 0;
  double deadline = INFINITY;
  for (size_t j = 0; j < count; j++) {
    find_candidates(plan, &wave[j], width);
    blocks += wave[j].op->own_launch ? 0 : wave[j].fastest->tasks;
    deadline = fmin(deadline, task_time(wave[j].fastest));
  }
  keep_trials(wave, count);
  int64_t capacity = plan->level == BF_LEVEL_2 ? bf_min(plan->resource_capacity, plan->veus) : plan->resource_capacity;
  if (count == 1 || blocks <= capacity || plan->level == BF_LEVEL_0) return;
  double best = wave_time(wave, count, width);
  while (deadline < best) {  // a task that takes longer than the whole wave cannot help
    bool changed = false;
    for (size_t j = 0; j < count; j++) {
      const bf_kernel *before = wave[j].trial;
      wave[j].trial = efficient(&wave[j], deadline);
      changed |= wave[j].trial != before;
    }
    double time = changed ? wave_time(wave, count, width) : best;
    if (time < best) keep_trials(wave, count);
    best = fmin(best, time);
    deadline *= DEADLINE_STEP;
  }
}

bf_status bf_select_pass(bf_plan *plan) {
  int width = (int)bf_min(plan->veus, plan->target->sms);
  size_t count = plan->ops.count;
  choice *choices = bf_alloc(count, sizeof *choices);
  int64_t tasks = 0;
  for (size_t j = 0, first = 0; j < count; j++) {
    choices[j].op = plan->ops.items[j];
    if (j + 1 < count && plan->ops.items[j + 1]->wave == plan->ops.items[j]->wave) continue;
    select_wave(plan, choices + first, j + 1 - first, width);
    for (; first <= j; first++) tasks += bf_min(choices[first].op->kernel.tasks, MAX_TASKS + 1L);
  }
  free(choices);
  if (tasks > MAX_TASKS) return bf_bad_input("the model needs more than %d tiles; use smaller shapes", MAX_TASKS);
  return BF_OK;
}
