// What must run before what. The depend pass finds it, and the passes after it build on it.
#ifndef BF_PASSES_ORDERING_H
#define BF_PASSES_ORDERING_H

#include "compiler/plan.h"

// Tasks of one operator, all of which some later task needs. Tasks with the same need share it.
typedef struct bf_need {
  const bf_op *op;
  const uint32_t *tiles;
  size_t tile_count;
  // From the schedule pass.
  double done_us;
  int64_t only_veu;  // on which all of them run, or -1
  int stages;
  bool timed;
  // From the waits pass.
  uint32_t *clock;  // what is known to be done once these are
  bool awaited;
} bf_need;

typedef struct bf_ordering {
  // Task t has the needs from first_need[t] up to first_need[t + 1], the latest operator's first.
  bf_need **needs;
  size_t *first_need;
  // For each task of a persistent launch, and each vEU: once the task's wait is over, all tasks on that vEU with a
  // lower number than this are done. NULL for other tasks.
  uint32_t **clocks;
} bf_ordering;

// The launch that a task is in.
const bf_segment *bf_segment_of(const bf_plan *plan, size_t task);

#endif
