#include "api/compare.h"

#include <math.h>

bf_comparison bf_compare(const bf_tensor *got, const bf_tensor *expected) {
  static const long double least_scale = 1e-6;  // so that a result of all zeros has a relative error too
  bf_comparison result = {0};
  long double squared_difference = 0, squared_expected = 0, largest_difference = 0, largest_expected = 0;
  const bool is_float = bf_dtype_is_float(got->dtype);
  for (int64_t i = 0, count = bf_shape_count(&got->shape); i < count; i++) {
    const bf_scalar a = bf_element_read(got->dtype, got->data, i), b = bf_element_read(got->dtype, expected->data, i);
    if (!is_float || !isfinite(a.f) || !isfinite(b.f)) {
      const bool same = is_float ? a.f == b.f || (isnan(a.f) && isnan(b.f)) : a.i == b.i;
      if (!same && result.mismatches++ == 0) result.at = i;
      continue;
    }
    const long double difference = fabsl((long double)a.f - b.f);
    if (difference > largest_difference && !result.mismatches) result.at = i;
    largest_difference = fmaxl(largest_difference, difference);
    largest_expected = fmaxl(largest_expected, fabs(b.f));
    squared_difference += difference * difference;
    squared_expected += (long double)b.f * b.f;
    result.finite++;
  }
  result.error = (double)(sqrtl(squared_difference) / fmaxl(sqrtl(squared_expected), least_scale));
  result.worst = (double)(largest_difference / fmaxl(largest_expected, least_scale));
  return result;
}

bool bf_comparison_passes(const bf_comparison *comparison, double tolerance) {
  return !comparison->mismatches && comparison->error <= tolerance &&
         comparison->worst <= BF_WORST_ELEMENT_FACTOR * tolerance;
}

double bf_default_tolerance(bf_precision precision, bf_dtype dtype) {
  static const double tolerances[] = {
      [BF_PRECISION_MODEL] = 1e-4, [BF_PRECISION_TF32] = 5e-3, [BF_PRECISION_FP16] = 1e-2, [BF_PRECISION_BF16] = 8e-2};
  const bf_precision own = dtype == BF_F16    ? BF_PRECISION_FP16
                           : dtype == BF_BF16 ? BF_PRECISION_BF16
                                              : BF_PRECISION_MODEL;
  return fmax(tolerances[precision], tolerances[own]);
}
