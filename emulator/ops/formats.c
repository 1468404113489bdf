#include "emulator/ops/formats.h"

#include <math.h>

emu_type emu_element_type(emu_type type) {
  switch (type) {
    case EMU_f16x2: return EMU_f16;
    case EMU_bf16x2: return EMU_bf16;
    case EMU_e4m3x2: return EMU_e4m3;
    case EMU_e5m2x2: return EMU_e5m2;
    default: return type;
  }
}

double emu_decode_float(emu_type type, uint64_t bits) {
  switch (type) {
    case EMU_f64: return emu_double(bits);
    case EMU_f16: return emu_from_f16(bits);
    case EMU_bf16: return emu_from_bf16(bits);
    case EMU_e5m2: return emu_from_f16(bits << 8);
    case EMU_e4m3: return (bits & 0x7f) == 0x7f ? NAN : 256 * emu_from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7);
    default: return emu_float(bits);
  }
}

long double emu_round_to_integer(long double value, emu_rounding rounding) {
  switch (rounding) {
    case EMU_TO_ZERO: return truncl(value);
    case EMU_DOWN: return floorl(value);
    case EMU_UP: return ceill(value);
    case EMU_NEAREST_AWAY: return roundl(value);
    default: return rintl(value);
  }
}

uint64_t emu_encode_float(emu_type type, long double value, emu_rounding rounding, bool finite) {
  static const struct {
    int exponent, fraction;
  } formats[EMU_TYPE_COUNT] = {[EMU_f16] = {5, 10},  [EMU_bf16] = {8, 7}, [EMU_tf32] = {8, 10}, [EMU_f32] = {8, 23},
                               [EMU_f64] = {11, 52}, [EMU_e4m3] = {4, 3}, [EMU_e5m2] = {5, 2}};
  const int fraction = formats[type].fraction, width = formats[type].exponent + fraction;
  const int padding = emu_types[type].bits - 1 - width, least = 2 - (1 << (formats[type].exponent - 1));
  const uint64_t nan = (1ULL << width) - 1, infinity = type == EMU_e4m3 ? nan : nan >> fraction << fraction;
  if (isnan(value)) return nan << padding;
  const bool negative = signbit(value);
  uint64_t magnitude = infinity;
  if (isfinite(value)) {
    const int exponent = value == 0 ? least : bf_max(ilogbl(value), least);
    // The leading one of a normal number, and a carry out of the fraction, both add to the exponent.
    magnitude = ((uint64_t)(exponent - least) << fraction) +
                (uint64_t)fabsl(emu_round_to_integer(ldexpl(value, fraction - exponent), rounding));
    finite |= rounding == EMU_TO_ZERO || rounding == (negative ? EMU_UP : EMU_DOWN);
  }
  if (magnitude >= infinity) magnitude = infinity - finite;
  return ((uint64_t)negative << width | magnitude) << padding;
}
