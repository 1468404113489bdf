// Times a session's runs on a GPU, with CUDA events.
#ifndef BF_MEASURE_TIMING_H
#define BF_MEASURE_TIMING_H

#include "base/memory.h"

typedef BF_VECTOR(double) bf_samples;

enum { BF_TIMING_BATCH = 25 };

// Appends the times of `count` runs, in microseconds; `count` is BF_TIMING_BATCH at most. The session is on a GPU and
// has no host buffers. With `cold`, the L2 cache is overwritten before each run.
BF_MUST_USE bf_status bf_time_runs(bf_session *session, bool cold, int count, bf_samples *samples);

// The least sample that `percent` of them do not exceed. Sorts the samples, of which there is at least one.
double bf_percentile(bf_samples *samples, int percent);

#endif
