// How loads and stores move through memory as a variable counts up.
#ifndef BF_PASSES_STRIDES_H
#define BF_PASSES_STRIDES_H

#include "compiler/plan.h"

// How many elements apart node[index] is for the first two values of the variable. INT64_MAX if data decides.
int64_t bf_step(const bf_plan *plan, const bf_node *node, const bf_index *index, int slot);
int64_t bf_load_step(const bf_plan *plan, bf_expr load, int slot);
// Whether, in each aligned run of `width` values of the variable, the load reads an aligned run of memory or nothing.
bool bf_loads_runs(const bf_plan *plan, bf_expr load, int slot, int64_t extent, int width);

// Of the loads of inputs and of other operators' results among `exprs` that use all of `vars`, the one whose tensor is
// the largest, or NULL. It is the one to suit: weights are laid out to fit.
bf_expr bf_main_load(const bf_plan *plan, const bf_exprs *exprs, uint64_t vars);
bf_expr bf_main_load_in(const bf_plan *plan, bf_expr value, uint64_t vars);

// Orders the axes of `index` by how fast they change, slowest first, when the variable in slot s changes once in
// periods[s] steps (never, for 0).
void bf_order_by_period(const bf_index *index, const double *periods, int *order);
// Sorts `axes` by keys[axis], largest first. Equal ones keep their order.
void bf_sort_axes(int *axes, int count, const double *keys);

#endif
