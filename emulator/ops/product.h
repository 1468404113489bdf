// The arithmetic that mma and wgmma share.
//
// In a fragment of A, lane 4g + t holds elements of row g; in one of B, of column g. Both give lane t of a quad the
// same values of k, in the same places of their registers. A plane is one such place across the warp, as floats.
#ifndef BF_EMULATOR_OPS_PRODUCT_H
#define BF_EMULATOR_OPS_PRODUCT_H

#include "emulator/machine.h"

enum { EMU_MAX_PLANES = 8 };

// 8 rows of A, or 8 columns of B, over all of k.
typedef struct emu_planes {
  _Alignas(32) float values[EMU_MAX_PLANES][EMU_LANES];
  uint32_t count;
} emu_planes;

// Appends the planes of one register.
void emu_add_planes(emu_planes *planes, const uint32_t *row, emu_type type);
// Adds to the 16 x 8 sums in `from` and leaves them in `to`. Lane 4g + t of sums[2 * half + j] is row 8 * half + g,
// column 2t + j.
void emu_multiply(const emu_planes a[2], const emu_planes *b, uint32_t *const from[4], uint32_t *const to[4]);
// The same for sums of any type, in rows as PTX gives them: two for f16, else four.
void emu_accumulate(const emu_product *product, const emu_planes a[2], const emu_planes *b, uint32_t *const *from,
                    uint32_t *const *to);
// Faults unless all 32 lanes run.
bool emu_require_full_warp(emu_warp *warp, const emu_instruction *in, uint32_t mask);
// Whether tensor cores multiply these types.
bool emu_product_exists(const emu_product *product);

#endif
