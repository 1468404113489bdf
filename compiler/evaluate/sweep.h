// Evaluates an expression at every point of a loop nest, a run of points at a time.
#ifndef BF_COMPILER_EVALUATE_SWEEP_H
#define BF_COMPILER_EVALUATE_SWEEP_H

#include "compiler/graph.h"

// Loops, outermost first, each of which sets the variable in a slot.
typedef struct bf_loops {
  int count;
  int slots[2 * BF_MAX_RANK];
  int64_t extents[2 * BF_MAX_RANK];
} bf_loops;

// Adds an inner loop. One of extent 1 has no variable and is left out.
void bf_loops_add(bf_loops *loops, int slot, int64_t extent);
void bf_loops_add_shape(bf_loops *loops, int first_slot, const bf_shape *shape);

// Where the nodes that an expression loads from have their elements.
typedef struct bf_data_finder {
  const void *(*find)(const struct bf_data_finder *self, const bf_node *node);
} bf_data_finder;

// The first checked index that was out of range.
typedef struct bf_index_fault {
  bool happened;
  int64_t min, max;
} bf_index_fault;

typedef struct bf_sweep bf_sweep;

// `loops` sets every variable of `expr`. The caller closes the sweep.
bf_sweep *bf_sweep_open(bf_expr expr, const bf_loops *loops, const bf_data_finder *finder, bf_index_fault *fault);
// Gives the next values, at least one and at most `limit`, which stay valid until the next call. The caller must not
// read past the last point.
int64_t bf_sweep_next(bf_sweep *sweep, int64_t limit, const bf_scalar **values);
// Copies the next `count` values to out[0], out[stride], ...
void bf_sweep_read(bf_sweep *sweep, int64_t count, bf_scalar *out, int64_t stride);
void bf_sweep_close(bf_sweep *sweep);

#endif
