// Turns needs into counters and waits.
//
// A vector clock for each task says what is known to be done when it starts. A need that the clock covers already gets
// no wait. The tasks of an operator that are in the same awaited needs share a counter, so a need is a few whole
// counters, and waiting for them orders nothing more than was needed.
#include <string.h>

#include "passes/ordering.h"
#include "passes/passes.h"

typedef struct waiter {
  bf_plan *plan;
  bf_ordering *ordering;
  size_t veus;
  bool *kept;                     // for each entry of the ordering's needs
  uint32_t *class;                // for each task; 0 until a wait needs it
  BF_VECTOR(uint32_t) successor;  // for each class: what its tasks in the need at hand became
} waiter;

static void join(uint32_t *clock, const uint32_t *other, size_t veus) {
  for (size_t veu = 0; veu < veus; veu++) clock[veu] = clock[veu] > other[veu] ? clock[veu] : other[veu];
}

static void join_task(const waiter *w, uint32_t *clock, size_t task) {
  join(clock, w->ordering->clocks[task], w->veus);
  uint32_t *own = &clock[w->plan->tasks.items[task].veu];
  if (*own <= task) *own = (uint32_t)task + 1;
}

static bool covers(const waiter *w, const uint32_t *clock, const bf_need *need) {
  for (size_t j = 0; j < need->tile_count; j++) {
    size_t task = need->op->first_task + need->tiles[j];
    if (task >= clock[w->plan->tasks.items[task].veu]) return false;
  }
  return true;
}

// Splits every class into its tasks inside the need and those outside.
static void start_awaiting(waiter *w, bf_need *need) {
  need->awaited = true;
  need->clock = bf_arena_alloc(&w->plan->arena, w->veus, sizeof(uint32_t));
  size_t first_new = w->successor.count;
  for (size_t j = 0; j < need->tile_count; j++) {
    size_t task = need->op->first_task + need->tiles[j];
    join_task(w, need->clock, task);
    uint32_t old = w->class[task];
    if (w->successor.items[old] < first_new) {
      w->successor.items[old] = (uint32_t)w->successor.count;
      BF_PUSH(w->successor, 0);
    }
    w->class[task] = w->successor.items[old];
  }
}

static void order_segment(waiter *w, const bf_segment *segment) {
  bf_ordering *ordering = w->ordering;
  size_t *previous = bf_alloc(w->veus, sizeof *previous);  // 1 + the vEU's last task
  for (size_t task = segment->first_task; task < segment->first_task + segment->task_count; task++) {
    uint32_t *clock = ordering->clocks[task] = bf_arena_alloc(&w->plan->arena, w->veus, sizeof(uint32_t));
    for (size_t veu = 0; veu < w->veus; veu++) clock[veu] = (uint32_t)segment->first_task;
    size_t *before = &previous[w->plan->tasks.items[task].veu];
    if (*before) join_task(w, clock, *before - 1);
    *before = task + 1;
    for (size_t j = ordering->first_need[task]; j < ordering->first_need[task + 1]; j++) {
      bf_need *need = ordering->needs[j];
      if (need->op->first_task < segment->first_task || covers(w, clock, need)) continue;
      if (!need->awaited) start_awaiting(w, need);
      join(clock, need->clock, w->veus);
      w->kept[j] = true;
    }
  }
  free(previous);
}

static void assign_counters(waiter *w) {
  bf_plan *plan = w->plan;
  uint32_t *counter_of = bf_alloc(w->successor.count, sizeof *counter_of);  // 1 + the class's counter
  for (size_t task = 0; task < plan->tasks.count; task++) {
    if (!w->class[task]) continue;
    uint32_t *counter = &counter_of[w->class[task]];
    if (!*counter) {
      BF_PUSH(plan->counters, 0);
      *counter = (uint32_t)plan->counters.count;
    }
    plan->counters.items[*counter - 1]++;
    plan->tasks.items[task].signal = (int32_t)*counter - 1;
  }
  free(counter_of);
}

static void assign_waits(waiter *w) {
  bf_plan *plan = w->plan;
  size_t *last_waiter = bf_alloc(plan->counters.count, sizeof *last_waiter);  // 1 + the task
  for (size_t number = 0; number < plan->tasks.count; number++) {
    bf_task *task = &plan->tasks.items[number];
    task->first_wait = plan->waits.count;
    for (size_t j = w->ordering->first_need[number]; j < w->ordering->first_need[number + 1]; j++) {
      const bf_need *need = w->ordering->needs[j];
      for (size_t k = 0; w->kept[j] && k < need->tile_count; k++) {
        int32_t counter = plan->tasks.items[need->op->first_task + need->tiles[k]].signal;
        if (last_waiter[counter] != number + 1) BF_PUSH(plan->waits, (uint32_t)counter);
        last_waiter[counter] = number + 1;
      }
    }
    task->wait_count = plan->waits.count - task->first_wait;
  }
  free(last_waiter);
}

bf_status bf_waits_pass(bf_plan *plan) {
  size_t tasks = plan->tasks.count;
  waiter w = {.plan = plan, .ordering = plan->ordering, .veus = (size_t)plan->veus};
  w.ordering->clocks = bf_arena_alloc(&plan->arena, tasks, sizeof(uint32_t *));
  w.kept = bf_alloc(w.ordering->first_need[tasks], sizeof *w.kept);
  w.class = bf_alloc(tasks, sizeof *w.class);
  BF_PUSH(w.successor, 0);
  for (size_t j = 0; j < plan->segments.count; j++) {
    if (plan->segments.items[j].kind == BF_LAUNCH_PERSISTENT) order_segment(&w, &plan->segments.items[j]);
  }
  assign_counters(&w);
  assign_waits(&w);
  free(w.kept);
  free(w.class);
  BF_RELEASE(w.successor);
  return BF_OK;
}
