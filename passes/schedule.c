// Cuts the tasks into launches and gives each a vEU. In a persistent launch a task goes where it can start first, by
// the cost model. The tasks keep their order, so every vEU's list follows one order in which all can run.
#include <math.h>

#include "kerneldb/cost.h"
#include "kerneldb/target.h"
#include "passes/ordering.h"
#include "passes/passes.h"

typedef struct scheduler {
  bf_plan *plan;
  double *done_us;  // of each task
  int *stages;      // of each task: the longest chain of tasks that ends with it
  double *free_us;  // of each vEU, or of each SM where vEUs are not resident
} scheduler;

const bf_segment *bf_segment_of(const bf_plan *plan, size_t task) {
  size_t low = 0;
  size_t high = plan->segments.count;
  while (high - low > 1) {
    size_t middle = (low + high) / 2;
    *(plan->segments.items[middle].first_task <= task ? &low : &high) = middle;
  }
  return &plan->segments.items[low];
}

static void time_need(const scheduler *s, bf_need *need) {
  if (need->timed) return;
  need->timed = true;
  for (size_t j = 0; j < need->tile_count; j++) {
    size_t task = need->op->first_task + need->tiles[j];
    int64_t veu = s->plan->tasks.items[task].veu;
    need->done_us = fmax(need->done_us, s->done_us[task]);
    need->stages = (int)bf_max(need->stages, s->stages[task]);
    need->only_veu = j == 0 || need->only_veu == veu ? veu : -1;
  }
}

// When a task's data is there. On the vEU `home`, where the last of it was made, that is sooner.
typedef struct arrival {
  double anywhere_us, at_home_us;
  int64_t home;
} arrival;

static arrival arrival_of(scheduler *s, size_t task) {
  const bf_ordering *ordering = s->plan->ordering;
  arrival a = {.home = -1};
  for (size_t j = ordering->first_need[task]; j < ordering->first_need[task + 1]; j++) {
    bf_need *need = ordering->needs[j];
    time_need(s, need);
    s->stages[task] = (int)bf_max(s->stages[task], need->stages);
    if (need->done_us + BF_HANDOFF_US > a.anywhere_us) a = (arrival){need->done_us + BF_HANDOFF_US, 0, need->only_veu};
  }
  for (size_t j = ordering->first_need[task]; j < ordering->first_need[task + 1]; j++) {
    const bf_need *need = ordering->needs[j];
    a.at_home_us = fmax(a.at_home_us, need->done_us + (need->only_veu == a.home ? 0 : BF_HANDOFF_US));
  }
  s->stages[task]++;
  s->plan->stages = (int)bf_max(s->plan->stages, s->stages[task]);
  return a;
}

static void schedule_segment(scheduler *s, bf_segment *segment) {
  bf_plan *plan = s->plan;
  bool persistent = segment->kind == BF_LAUNCH_PERSISTENT;
  int width = persistent ? plan->veus : (int)bf_min(plan->veus, plan->target->sms);
  double start_us = plan->predicted_us + BF_LAUNCH_US;
  for (int veu = 0; veu < width; veu++) s->free_us[veu] = start_us;
  for (size_t j = 0; j < segment->task_count; j++) {
    size_t number = segment->first_task + j;
    bf_task *task = &plan->tasks.items[number];
    arrival a = arrival_of(s, number);
    int64_t veu = 0;  // the one that has been idle longest has the most time to fetch weights
    for (int other = 1; other < width; other++) veu = s->free_us[other] < s->free_us[veu] ? other : veu;
    double begin_us = persistent ? fmax(s->free_us[veu], a.anywhere_us) : s->free_us[veu];
    if (persistent && a.home >= 0 && a.home < width && fmax(s->free_us[a.home], a.at_home_us) < begin_us) {
      veu = a.home;
      begin_us = fmax(s->free_us[veu], a.at_home_us);
    }
    s->done_us[number] = s->free_us[veu] = begin_us + task->op->kernel.task_us + BF_DISPATCH_US;
    plan->predicted_us = fmax(plan->predicted_us, s->done_us[number]);
    if (!persistent) veu = (int64_t)(segment->kind == BF_LAUNCH_WAVE ? j % (size_t)plan->veus : j);
    task->veu = (uint32_t)veu;
    segment->veus = (int)bf_max(segment->veus, veu + 1);
  }
}

static void cut_segments(bf_plan *plan) {
  static const bf_launch_kind kinds[] = {
      [BF_LEVEL_0] = BF_LAUNCH_OPERATOR, [BF_LEVEL_1] = BF_LAUNCH_WAVE, [BF_LEVEL_2] = BF_LAUNCH_PERSISTENT};
  bf_launch_kind kind = kinds[plan->level];
  for (size_t j = 0; j < plan->ops.count; j++) {
    const bf_op *op = plan->ops.items[j];
    if (j == 0 || kind == BF_LAUNCH_OPERATOR || (kind == BF_LAUNCH_WAVE && op->wave != plan->ops.items[j - 1]->wave)) {
      BF_PUSH(plan->segments, (bf_segment){.kind = kind, .first_task = op->first_task});
    }
    plan->segments.items[plan->segments.count - 1].task_count += (size_t)op->kernel.tasks;
  }
}

bf_status bf_schedule_pass(bf_plan *plan) {
  scheduler s = {plan, bf_alloc(plan->tasks.count, sizeof(double)), bf_alloc(plan->tasks.count, sizeof(int)),
                 bf_alloc((size_t)bf_resource_capacity(plan->target), sizeof(double))};
  cut_segments(plan);
  for (size_t j = 0; j < plan->segments.count; j++) schedule_segment(&s, &plan->segments.items[j]);
  free(s.done_us);
  free(s.stages);
  free(s.free_us);
  return BF_OK;
}
