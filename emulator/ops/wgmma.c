// wgmma. Each warp of the four computes its own 16 rows at once; the checkers hold shared memory until its wait.
#include <stdio.h>

#include "emulator/check/check.h"
#include "emulator/ops/ops.h"
#include "emulator/ops/product.h"

typedef struct descriptor {
  uint32_t start, leading, stride;  // in bytes
  uint32_t width;                   // of the swizzle, in units of 16 bytes; 1 for none
  bool transposed;                  // M or N, and not K, is contiguous
} descriptor;

static descriptor read_descriptor(emu_warp *warp, const emu_instruction *in, uint32_t at, bool transposed) {
  static const uint32_t widths[] = {1, 8, 4, 2};
  const uint32_t low = EMU_ROW(at)[0], high = EMU_ROW(at + 1)[0], field = 0x3fff;
  if (high >> 17 & 7) emu_fault(warp, in, -1, "the emulator does not model a wgmma descriptor's base offset");
  return (descriptor){(low & field) << 4, (low >> 16 & field) << 4, (high & field) << 4, widths[high >> 30],
                      transposed};
}

// A core matrix is 8 rows of 16 bytes. This one is number `outer` along M or N, and number `k` (0 or 1) along K.
static uint32_t row_address(const descriptor *d, uint32_t outer, uint32_t k, uint32_t row) {
  uint32_t address = d->start + row * d->width * EMU_MATRIX_ROW_BYTES;
  if (d->width == 1)
    address += outer * d->stride + k * d->leading;
  else if (d->transposed)
    address += outer % d->width * EMU_MATRIX_ROW_BYTES + outer / d->width * d->leading + k * d->stride;
  else
    address += outer * d->stride + k * EMU_MATRIX_ROW_BYTES;
  return address ^ (address >> 7 & (d->width - 1)) << 4;
}

// Reads the fragments of `count` (1 or 2) groups of 8 rows or columns, from number `outer` on.
static bool load_fragments(emu_warp *warp, const emu_instruction *in, const descriptor *d, uint32_t outer,
                           uint32_t count, emu_type type, emu_planes *planes) {
  uint32_t low[EMU_LANES], high[EMU_LANES];
  EMU_EACH_LANE(lane) {
    low[lane] = row_address(d, outer + lane / 16, lane / 8 % 2, lane % 8);
    high[lane] = emu_shared_address(0) >> 32;
  }
  emu_request request = {low, high, 0, EMU_SHARED, count == 2 ? EMU_ALL_LANES : 0xffff, EMU_MATRIX_ROW_BYTES, 1};
  emu_access access;
  if (!emu_locate(warp, in, &request, &access)) return false;
  if (warp->order)
    emu_check_start_async(warp, in, &access, EMU_READS | EMU_ASYNC_PROXY | EMU_WHOLE_WARP, EMU_WGMMA_QUEUE);
  for (uint32_t m = 0; m < 2 * count; m++) {
    uint32_t row[EMU_LANES];
    emu_gather_matrix(row, &access, m, d->transposed);
    if (m % 2 == 0) planes[m / 2].count = 0;
    emu_add_planes(&planes[m / 2], row, type);
  }
  return true;
}

// Operands: D, D again, whether to add to it, B's descriptor, and A's descriptor or registers.
static void run_wgmma(emu_warp *warp, const emu_instruction *in, uint32_t mask) {
  if ((warp->index | 3) >= warp->launch->warp_count)
    emu_fault(warp, in, -1, "wgmma needs all four warps of a warpgroup");
  if (!emu_require_full_warp(warp, in, mask)) return;
  const emu_product *product = &in->product;
  const uint32_t sums = in->target_count, at_b = 2 * sums + 1, at_a = at_b + 2, groups = product->n / 8;
  emu_planes a[2], b[2];
  a[0].count = a[1].count = 0;
  for (uint32_t i = 0; i < product->a_rows; i++) emu_add_planes(&a[i % 2], EMU_ROW(at_a + i), product->a_type);
  if (!product->a_rows) {
    const descriptor of_a = read_descriptor(warp, in, at_a, product->transpose_a);
    if (!load_fragments(warp, in, &of_a, warp->index % 4 * 2, 2, product->a_type, a)) return;
  }
  for (uint32_t i = 0; product->negate && i < 2 * a[0].count; i++)
    EMU_EACH_LANE(lane) a[i % 2].values[i / 2][lane] *= -1;
  if (!EMU_ROW(2 * sums)[0])
    for (uint32_t i = 0; i < sums; i++) memset(EMU_ROW(i), 0, EMU_ROW_BYTES);

  const descriptor of_b = read_descriptor(warp, in, at_b, product->transpose_b);
  for (uint32_t group = 0; group < groups; group++) {
    if (group % 2 == 0 && !load_fragments(warp, in, &of_b, group, bf_min(groups - group, 2), product->b_type, b))
      return;
    uint32_t *rows[4];
    for (uint32_t i = 0; i < sums / groups; i++) rows[i] = EMU_ROW(group * (sums / groups) + i);
    emu_accumulate(product, a, &b[group % 2], rows, rows);
  }
  warp->launch->counters.mma_flops += 2 * 16 * product->n * 4 * a[0].count;
}

static uint32_t take_columns(emu_decoder *d, emu_type type) {
  for (uint32_t n = 8; n <= 256; n += 8) {
    char shape[32];
    snprintf(shape, sizeof shape, "m64n%uk%d", n, 256 / emu_types[type].bits);
    if (emu_take(d, shape)) return n;
  }
  emu_unsupported(d);
  return 8;
}

static void decode_product(emu_decoder *d) {
  emu_product product = {.sum_type = emu_take_type(d), .saturate = emu_take(d, "satfinite")};
  product.a_type = emu_take_type(d);
  product.b_type = emu_take_type(d);
  product.n = take_columns(d, product.a_type);
  product.a_rows = emu_operand_at(d, 1)->shape == EMU_VECTOR ? 4 : 0;
  emu_require(d, emu_take(d, "mma_async") && emu_product_exists(&product));
  if (product.sum_type != EMU_s32) product.negate = emu_immediate(d, 4) != emu_immediate(d, 5);
  if (emu_types[product.a_type].bits == 16) {
    product.transpose_a = !product.a_rows && emu_immediate(d, 6);
    product.transpose_b = emu_immediate(d, product.a_rows ? 6 : 7);
  }
  const uint32_t sums = product.n / (product.sum_type == EMU_f16 ? 4 : 2);
  emu_emit(d, EMU_ALIGNED, run_wgmma)->product = product;
  emu_targets(d, sums);
  emu_sources(d, 0, sums, EMU_b32);
  emu_source(d, emu_scalar(d, 3), EMU_pred);
  emu_source(d, emu_scalar(d, 2), EMU_b64);
  emu_sources(d, 1, product.a_rows ? 4 : 1, product.a_rows ? EMU_b32 : EMU_b64);
}

void emu_decode_wgmma(emu_decoder *d) {
  if (!d->module->hopper) emu_decode_error(d, "it needs .target sm_90a");
  emu_require(d, emu_take(d, "sync") && emu_take(d, "aligned"));
  if (emu_take(d, "fence"))
    emu_emit_hint(d);
  else if (!emu_decode_group(d, EMU_WGMMA_QUEUE, EMU_ALIGNED))
    decode_product(d);
}
