// Loops and masks over the 32 lanes of a row.
#ifndef BF_EMULATOR_LANES_H
#define BF_EMULATOR_LANES_H

#include "emulator/program.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

// Rows are either the same or apart, so a loop that keeps to its own lane can be vectorised.
#ifdef __clang__
#define EMU_EACH_LANE(lane) for (int lane = 0; lane < EMU_LANES; lane++)
#else
#define EMU_EACH_LANE(lane) _Pragma("GCC ivdep") for (int lane = 0; lane < EMU_LANES; lane++)
#endif

#define EMU_EACH_BIT(bit, mask)                                                                      \
  for (uint32_t bit##_left = (mask), bit = 0; bit##_left && (bit = __builtin_ctz(bit##_left), true); \
       bit##_left &= bit##_left - 1)

// The lanes whose top bit is set.
static inline uint32_t emu_mask_of(const uint32_t *row) {
  uint32_t mask = 0;
#ifdef __AVX2__
  for (int lane = 0; lane < EMU_LANES; lane += 8)
    mask |= (uint32_t)_mm256_movemask_ps(_mm256_loadu_ps((const float *)row + lane)) << lane;
#else
  for (int lane = 0; lane < EMU_LANES; lane++) mask |= row[lane] >> 31 << lane;
#endif
  return mask;
}

static inline uint32_t emu_lanes_equal(const uint32_t *row, uint32_t value) {
  uint32_t same[EMU_LANES];
  EMU_EACH_LANE(lane) same[lane] = row[lane] == value ? UINT32_MAX : 0;
  return emu_mask_of(same);
}

// ~0 for a lane of the mask, else 0.
static inline uint32_t emu_lane_on(uint32_t mask, int lane) { return 0U - (mask >> lane & 1); }

static inline void emu_copy_lanes(uint32_t *to, const uint32_t *from, uint32_t mask) {
  EMU_EACH_LANE(lane) to[lane] ^= (to[lane] ^ from[lane]) & emu_lane_on(mask, lane);
}

static inline void emu_fill_lanes(uint32_t *to, uint32_t value, uint32_t mask) {
  EMU_EACH_LANE(lane) to[lane] ^= (to[lane] ^ value) & emu_lane_on(mask, lane);
}

#endif
