// Makes handlers and table rows from a list of X(name, result, a, b, c, e, expression). The four sources are typed
// variables in the expression; `none` marks one that is absent.
#ifndef BF_EMULATOR_OPS_OPERATION_H
#define BF_EMULATOR_OPS_OPERATION_H

#include "emulator/ops/ops.h"

// Rows are X(type, C type, rows, value from the words `low` and `high`, bits from `value`).
#define EMU_LANE_TYPES(X)                                                    \
  X(none, int, 0, 0, 0)                                                      \
  X(pred, bool, 1, low != 0, value ? UINT32_MAX : 0)                         \
  X(u8, uint8_t, 1, (uint8_t)low, value)                                     \
  X(u16, uint16_t, 1, (uint16_t)low, value)                                  \
  X(s16, int16_t, 1, (int16_t)low, (uint32_t)value)                          \
  X(u32, uint32_t, 1, low, value)                                            \
  X(s32, int32_t, 1, (int32_t)low, (uint32_t)value)                          \
  X(f32, float, 1, emu_float(low), emu_float_bits(value))                    \
  X(u64, uint64_t, 2, (uint64_t)high << 32 | low, value)                     \
  X(s64, int64_t, 2, (int64_t)((uint64_t)high << 32 | low), (uint64_t)value) \
  X(f64, double, 2, emu_double((uint64_t)high << 32 | low), emu_double_bits(value))

#define EMU_LANE_TYPE(type, c_type, row_count, from_words, to_bits)                                       \
  typedef c_type emu_lane_##type;                                                                         \
  enum { EMU_ROWS_##type = (row_count) };                                                                 \
  static inline c_type emu_get_##type(uint32_t *const *rows, int lane) {                                  \
    const uint32_t low = (row_count) > 0 ? rows[0][lane] : 0, high = (row_count) > 1 ? rows[1][lane] : 0; \
    (void)low, (void)high;                                                                                \
    return from_words;                                                                                    \
  }                                                                                                       \
  static inline void emu_put_##type(uint32_t *const *rows, int lane, c_type value) {                      \
    (void)value;                                                                                          \
    rows[0][lane] = (uint32_t)(to_bits);                                                                  \
    if ((row_count) > 1) rows[1][lane] = (uint64_t)(to_bits) >> 32;                                       \
  }
EMU_LANE_TYPES(EMU_LANE_TYPE)

#define EMU_OPERATION_HANDLER(name, R, A, B, C, E, ...)                                   \
  static void run_##name(emu_warp *warp, const emu_instruction *in, uint32_t mask) {      \
    enum { AT_A = EMU_ROWS_##R, AT_B = AT_A + EMU_ROWS_##A, AT_C = AT_B + EMU_ROWS_##B }; \
    enum { AT_E = AT_C + EMU_ROWS_##C, ROWS = AT_E + EMU_ROWS_##E };                      \
    uint32_t *rows[ROWS];                                                                 \
    for (int i = 0; i < ROWS; i++) rows[i] = EMU_ROW(i);                                  \
    EMU_EACH_LANE(lane) {                                                                 \
      const emu_lane_##A a = emu_get_##A(rows + AT_A, lane);                              \
      const emu_lane_##B b = emu_get_##B(rows + AT_B, lane);                              \
      const emu_lane_##C c = emu_get_##C(rows + AT_C, lane);                              \
      const emu_lane_##E e = emu_get_##E(rows + AT_E, lane);                              \
      (void)mask, (void)b, (void)c, (void)e;                                              \
      emu_put_##R(rows, lane, __VA_ARGS__);                                               \
    }                                                                                     \
  }

#define EMU_OPERATION_ROW(name, R, A, B, C, E, ...) {#name, run_##name, EMU_##R, {EMU_##A, EMU_##B, EMU_##C, EMU_##E}},

#define EMU_UNARY(X, name, R, A, ...) X(name, R, A, none, none, none, __VA_ARGS__)
#define EMU_BINARY(X, name, R, A, ...) X(name, R, A, A, none, none, __VA_ARGS__)

#endif
