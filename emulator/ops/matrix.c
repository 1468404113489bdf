// mma, and the instructions that move its fragments.
#include "emulator/check/check.h"
#include "emulator/ops/ops.h"
#include "emulator/ops/product.h"

// Operands: D, A, B, C. The registers of A alternate between the upper and the lower 8 rows.
static void run_mma(emu_warp *warp, const emu_instruction *in, uint32_t mask) {
  if (!emu_require_full_warp(warp, in, mask)) return;
  const emu_product *product = &in->product;
  const uint32_t sums = in->target_count, a_rows = product->a_rows;
  emu_planes a[2], b;
  a[0].count = a[1].count = b.count = 0;
  for (uint32_t i = 0; i < a_rows; i++) emu_add_planes(&a[i % 2], EMU_ROW(sums + i), product->a_type);
  for (uint32_t i = 0; i < a_rows / 2; i++) emu_add_planes(&b, EMU_ROW(sums + a_rows + i), product->b_type);
  uint32_t *from[4], *to[4];
  for (uint32_t i = 0; i < sums; i++) to[i] = EMU_ROW(i), from[i] = EMU_ROW(in->operand_count - sums + i);
  emu_accumulate(product, a, &b, from, to);
  warp->launch->counters.mma_flops += 2 * 16 * 8 * 4 * b.count;
}

static void decode_mma(emu_decoder *d) {
  const int shape = emu_take_one(d, "m16n8k4 m16n8k8 m16n8k16 m16n8k32");
  emu_require(d, shape >= 0 && emu_take(d, "sync") && emu_take(d, "aligned") && emu_take_one(d, "row col") == 0 &&
                     emu_take(d, "col"));
  emu_product product = {.sum_type = emu_take_type(d), .saturate = emu_take(d, "satfinite")};
  product.a_type = emu_take_type(d);
  product.b_type = emu_take_type(d);
  product.a_rows = (4 << bf_max(shape, 0)) * emu_types[product.a_type].bits / 64;
  emu_require(d, emu_take_type(d) == product.sum_type && emu_product_exists(&product) &&
                     (product.a_rows == 2 || product.a_rows == 4));
  const uint32_t sums = product.sum_type == EMU_f16 ? 2 : 4;
  emu_emit(d, EMU_ALIGNED, run_mma)->product = product;
  emu_targets(d, sums);
  emu_sources(d, 1, product.a_rows, EMU_b32);
  emu_sources(d, 2, product.a_rows / 2, EMU_b32);
  emu_sources(d, 3, sums, product.sum_type == EMU_f32 ? EMU_f32 : EMU_b32);
}

// Lane 8m + r gives the address of row r of matrix m.
static bool locate_rows(emu_warp *warp, const emu_instruction *in, uint32_t mask, emu_access *access) {
  const uint32_t at = in->target_count, lanes = EMU_ALL_LANES >> (EMU_LANES - EMU_MATRIX_ROWS * in->memory.count);
  emu_request request = {EMU_ROW(at), EMU_ROW(at + 1),      in->memory.offset,   in->memory.space,
                         lanes,       EMU_MATRIX_ROW_BYTES, EMU_MATRIX_ROW_BYTES};
  if (!emu_require_full_warp(warp, in, mask) || !emu_locate(warp, in, &request, access)) return false;
  if (access->space != EMU_SHARED || request.mask) {
    emu_fault(warp, in, -1, "out of bounds: a matrix's rows are not all in shared memory");
    return false;
  }
  emu_touch(warp, in, access, at ? EMU_READS | EMU_WHOLE_WARP : EMU_WRITES);
  return true;
}

static void run_load_matrix(emu_warp *warp, const emu_instruction *in, uint32_t mask) {
  emu_access access;
  if (!locate_rows(warp, in, mask, &access)) return;
  for (uint32_t m = 0; m < in->memory.count; m++) emu_gather_matrix(EMU_ROW(m), &access, m, in->memory.operation);
}

static void run_store_matrix(emu_warp *warp, const emu_instruction *in, uint32_t mask) {
  emu_access access;
  if (!locate_rows(warp, in, mask, &access)) return;
  for (uint32_t m = 0; m < in->memory.count; m++) {
    uint32_t transposed[EMU_LANES];
    if (in->memory.operation) emu_transpose(transposed, EMU_ROW(2 + m));
    const uint32_t *row = in->memory.operation ? transposed : EMU_ROW(2 + m);
    for (int r = 0; r < EMU_MATRIX_ROWS; r++)
      memcpy(access.host + access.offsets[EMU_MATRIX_ROWS * m + r], row + 4 * r, EMU_MATRIX_ROW_BYTES);
  }
}

static void take_matrix_shape(emu_decoder *d) {
  emu_require(d, emu_take(d, "sync") && emu_take(d, "aligned") && emu_take(d, "m8n8") && emu_take(d, "b16"));
}

static void decode_matrix_access(emu_decoder *d) {
  const bool loads = emu_word_is(d->statement.opcode, "ldmatrix");
  const int size = emu_take_one(d, "x1 x2 x4");
  emu_require(d, size >= 0);
  take_matrix_shape(d);
  emu_instruction *in = emu_emit(d, EMU_ALIGNED, loads ? run_load_matrix : run_store_matrix);
  in->memory.count = 1 << bf_max(size, 0);
  in->memory.operation = emu_take(d, "trans");
  in->memory.space = emu_take_space(d);
  if (loads) emu_targets(d, in->memory.count);
  in->memory.offset = emu_address(d, loads, in->memory.space);
  if (!loads) emu_sources(d, 1, in->memory.count, EMU_b32);
}

static void run_move_matrix(emu_warp *warp, const emu_instruction *in, uint32_t mask) {
  if (emu_require_full_warp(warp, in, mask)) emu_transpose(EMU_ROW(0), EMU_ROW(1));
}

static void decode_move_matrix(emu_decoder *d) {
  take_matrix_shape(d);
  emu_require(d, emu_take(d, "trans"));
  emu_emit(d, EMU_ALIGNED, run_move_matrix);
  emu_targets(d, 1);
  emu_sources(d, 1, 1, EMU_b32);
}

const emu_opcode emu_matrix_opcodes[] = {{"mma", decode_mma},
                                         {"wgmma", emu_decode_wgmma},
                                         {"ldmatrix", decode_matrix_access},
                                         {"stmatrix", decode_matrix_access},
                                         {"movmatrix", decode_move_matrix},
                                         {0}};
