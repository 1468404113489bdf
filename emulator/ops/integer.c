// Integer, bit and predicate operations. What wraps is computed unsigned.
#include "emulator/ops/operation.h"

__extension__ typedef __int128 s128;
__extension__ typedef unsigned __int128 u128;

static inline uint64_t low_bits(uint32_t count) { return count >= 64 ? UINT64_MAX : (1ULL << count) - 1; }

static inline uint64_t extract(uint64_t a, uint32_t position, uint32_t length, uint32_t bits, bool is_signed) {
  position &= 0xff;
  length &= 0xff;
  const uint64_t kept = position >= bits ? 0 : low_bits(bf_min(length, bits - position));
  const bool negative = is_signed && length && a >> bf_min(position + length - 1, bits - 1) & 1;
  return (a >> (position & 63) & kept) | (negative ? ~kept : 0);
}

static inline uint64_t insert(uint64_t bits, uint64_t into, uint32_t position, uint32_t length) {
  if ((position & 0xff) >= 64) return into;
  const uint64_t place = low_bits(length & 0xff) << (position & 63);
  return (into & ~place) | (bits << (position & 63) & place);
}

static inline uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; i++) {
    const uint32_t selector = selectors >> 4 * i, byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

static inline uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int i = 0; i < 8; i++)
    result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) & (0U - (table >> i & 1));
  return result;
}

static inline uint64_t reverse(uint64_t a) {
  a = (a & 0x5555555555555555) << 1 | (a >> 1 & 0x5555555555555555);
  a = (a & 0x3333333333333333) << 2 | (a >> 2 & 0x3333333333333333);
  return __builtin_bswap64((a & 0x0f0f0f0f0f0f0f0f) << 4 | (a >> 4 & 0x0f0f0f0f0f0f0f0f));
}

// Field number `index` of `bits` bits, which is 8 or 16.
static inline int32_t field(uint32_t word, int index, int bits, bool is_signed) {
  const uint32_t sign = (uint32_t)is_signed << (bits - 1);
  return (int32_t)(((word >> index * bits & ((1U << bits) - 1)) ^ sign) - sign);
}

// The fields of `a` times as many bytes of `b`.
static inline uint32_t dot(uint32_t a, int bits, bool a_signed, uint32_t b, bool b_signed) {
  int32_t total = 0;
  for (int i = 0; i < 32 / bits; i++) total += field(a, i, bits, a_signed) * field(b, i, 8, b_signed);
  return total;
}

static inline uint32_t pair(int64_t high, int64_t low) { return (uint32_t)high << 16 | (uint16_t)low; }
static inline int64_t sum(int64_t a, int64_t b) { return a + b; }

static inline uint32_t extend(uint32_t a, uint32_t bits, bool is_signed) { return extract(a, 0, bits, 32, is_signed); }

static inline int top_bit(uint64_t a) { return a ? 63 - __builtin_clzll(a) : -1; }
static inline int64_t low_24(int32_t a) { return (int32_t)((uint32_t)a << 8) >> 8; }
static inline int32_t saturate(int64_t a) { return bf_max(INT32_MIN, bf_min(a, INT32_MAX)); }
static inline uint64_t join(uint32_t high, uint32_t low) { return (uint64_t)high << 32 | low; }

// clang-format off
// T is the type, U its unsigned twin, and W a C type of twice the width.
#define ARITHMETIC(X, T, U, W, bits) \
  EMU_BINARY(X, add_##T, U, U, a + b) \
  EMU_BINARY(X, sub_##T, U, U, a - b) \
  EMU_BINARY(X, mul_lo_##T, U, U, 1U * a * b) \
  EMU_BINARY(X, mul_hi_##T, T, T, (W)a * b >> (bits)) \
  X(mad_lo_##T, U, U, U, U, none, 1U * a * b + c) \
  X(mad_hi_##T, U, T, T, U, none, (emu_lane_##U)((W)a * b >> (bits)) + c) \
  X(sad_##T, U, T, T, U, none, c + (a < b ? (emu_lane_##U)b - (emu_lane_##U)a : (emu_lane_##U)a - (emu_lane_##U)b)) \
  EMU_BINARY(X, min_##T, T, T, a < b ? a : b) \
  EMU_BINARY(X, max_##T, T, T, a > b ? a : b) \
  X(selp_##T, U, U, U, pred, none, c ? a : b) \
  EMU_BINARY(X, setp_eq_##T, pred, T, a == b) \
  EMU_BINARY(X, setp_ne_##T, pred, T, a != b) \
  EMU_BINARY(X, setp_lt_##T, pred, T, a < b) \
  EMU_BINARY(X, setp_le_##T, pred, T, a <= b) \
  EMU_BINARY(X, setp_gt_##T, pred, T, a > b) \
  EMU_BINARY(X, setp_ge_##T, pred, T, a >= b)

// PTX leaves division by zero to the machine. Here it gives all ones.
#define WIDTH(X, B, U, S, UW, SW, bits) \
  ARITHMETIC(X, U, U, UW, bits) \
  ARITHMETIC(X, S, U, SW, bits) \
  EMU_BINARY(X, div_##U, U, U, b ? a / b : (emu_lane_##U)-1) \
  EMU_BINARY(X, rem_##U, U, U, b ? a % b : (emu_lane_##U)-1) \
  EMU_BINARY(X, div_##S, S, S, !b ? -1 : b == -1 ? (emu_lane_##S)(0 - (emu_lane_##U)a) : a / b) \
  EMU_BINARY(X, rem_##S, S, S, !b ? -1 : b == -1 ? 0 : a % b) \
  EMU_UNARY(X, neg_##S, U, U, 0 - a) \
  EMU_UNARY(X, abs_##S, U, U, (emu_lane_##S)a < 0 ? 0 - a : a) \
  EMU_BINARY(X, and_##B, U, U, a & b) \
  EMU_BINARY(X, or_##B, U, U, a | b) \
  EMU_BINARY(X, xor_##B, U, U, a ^ b) \
  EMU_UNARY(X, not_##B, U, U, ~a) \
  EMU_UNARY(X, cnot_##B, U, U, !a) \
  X(shl_##B, U, U, u32, none, none, b < (bits) ? 1U * a << b : 0) \
  X(shr_##B, U, U, u32, none, none, b < (bits) ? a >> b : 0) \
  X(shr_##U, U, U, u32, none, none, b < (bits) ? a >> b : 0) \
  X(shr_##S, S, S, u32, none, none, a >> (b < (bits) ? b : (bits) - 1)) \
  X(selp_##B, U, U, U, pred, none, c ? a : b) \
  EMU_BINARY(X, setp_eq_##B, pred, U, a == b) \
  EMU_BINARY(X, setp_ne_##B, pred, U, a != b)

#define WIDENING(X, T, W, UW) \
  EMU_BINARY(X, mul_wide_##T, W, T, (emu_lane_##W)a * b) \
  X(mad_wide_##T, UW, T, T, UW, none, (emu_lane_##UW)((emu_lane_##W)a * b) + c)

#define BIT_FIELDS(X, B, U, S, bits) \
  EMU_UNARY(X, popc_##B, u32, U, __builtin_popcountll(a)) \
  EMU_UNARY(X, clz_##B, u32, U, (bits) - 1 - top_bit(a)) \
  EMU_UNARY(X, brev_##B, U, U, reverse(a) >> (64 - (bits))) \
  EMU_UNARY(X, bfind_##U, u32, U, top_bit(a)) \
  EMU_UNARY(X, bfind_##S, u32, S, top_bit(a < 0 ? ~a : a)) \
  EMU_UNARY(X, bfind_shiftamt_##U, u32, U, a ? (bits) - 1 - top_bit(a) : -1) \
  X(bfe_##U, U, U, u32, u32, none, extract(a, b, c, bits, false)) \
  X(bfe_##S, U, U, u32, u32, none, extract(a, b, c, bits, true)) \
  X(bfi_##B, U, U, U, u32, u32, insert(a, b, c, e))

#define WORDS(X, name, ...) X(name, u32, u32, u32, u32, none, __VA_ARGS__)

#define DOTS(X, A, a_signed, B, b_signed) \
  WORDS(X, dp4a_##A##_##B, c + dot(a, 8, a_signed, b, b_signed)) \
  WORDS(X, dp2a_lo_##A##_##B, c + dot(a, 16, a_signed, b, b_signed)) \
  WORDS(X, dp2a_hi_##A##_##B, c + dot(a, 16, a_signed, b >> 16, b_signed))

#define PAIRS(X, name, f) \
  EMU_BINARY(X, name##_u16x2, u32, u32, pair(f(a >> 16, b >> 16), f(a & 0xffff, b & 0xffff))) \
  EMU_BINARY(X, name##_s16x2, u32, s32, pair(f(a >> 16, b >> 16), f((int16_t)a, (int16_t)b)))

#define FIELDS(X, mode, length, position) \
  EMU_BINARY(X, bmsk_##mode##_b32, u32, u32, low_bits(length) << (position)) \
  EMU_BINARY(X, szext_##mode##_u32, u32, u32, extend(a, length, false)) \
  EMU_BINARY(X, szext_##mode##_s32, u32, u32, extend(a, length, true))

#define NARROW_PRODUCTS(X, T, product) \
  EMU_BINARY(X, mul24_lo_##T, u32, T, product) \
  EMU_BINARY(X, mul24_hi_##T, u32, T, (product) >> 16) \
  X(mad24_lo_##T, u32, T, T, u32, none, (product) + c) \
  X(mad24_hi_##T, u32, T, T, u32, none, ((product) >> 16) + c)

#define OPERATIONS(X) \
  WIDTH(X, b16, u16, s16, uint32_t, int32_t, 16) \
  WIDTH(X, b32, u32, s32, uint64_t, int64_t, 32) \
  WIDTH(X, b64, u64, s64, u128, s128, 64) \
  WIDENING(X, u16, u32, u32) \
  WIDENING(X, s16, s32, u32) \
  WIDENING(X, u32, u64, u64) \
  WIDENING(X, s32, s64, u64) \
  BIT_FIELDS(X, b32, u32, s32, 32) \
  BIT_FIELDS(X, b64, u64, s64, 64) \
  EMU_BINARY(X, add_sat_s32, s32, s32, saturate((int64_t)a + b)) \
  EMU_BINARY(X, sub_sat_s32, s32, s32, saturate((int64_t)a - b)) \
  EMU_BINARY(X, min_relu_s32, s32, s32, bf_max(bf_min(a, b), 0)) \
  EMU_BINARY(X, max_relu_s32, s32, s32, bf_max(bf_max(a, b), 0)) \
  NARROW_PRODUCTS(X, u32, (int64_t)(a & 0xffffff) * (b & 0xffffff)) \
  NARROW_PRODUCTS(X, s32, low_24(a) * low_24(b)) \
  WORDS(X, prmt_b32, permute(a, b, c)) \
  WORDS(X, shf_l_wrap_b32, join(b, a) << (c & 31) >> 32) \
  WORDS(X, shf_r_wrap_b32, join(b, a) >> (c & 31)) \
  WORDS(X, shf_l_clamp_b32, join(b, a) << bf_min(c, 32) >> 32) \
  WORDS(X, shf_r_clamp_b32, join(b, a) >> bf_min(c, 32)) \
  DOTS(X, u32, false, u32, false) DOTS(X, u32, false, s32, true) \
  DOTS(X, s32, true, u32, false) DOTS(X, s32, true, s32, true) \
  PAIRS(X, add, sum) PAIRS(X, min, bf_min) PAIRS(X, max, bf_max) \
  FIELDS(X, wrap, b & 31, a & 31) FIELDS(X, clamp, bf_min(b, 32), bf_min(a, 32)) \
  WORDS(X, prmt_b32_f4e, join(b, a) >> (c & 3) * 8) \
  WORDS(X, prmt_b32_b4e, permute(a, b, 0x0123701267015670 >> (c & 3) * 16)) \
  WORDS(X, prmt_b32_rc8, permute(a, b, (c & 3) * 0x1111)) \
  WORDS(X, prmt_b32_ecl, permute(a, b, 0x3333322232113210 >> (c & 3) * 16)) \
  WORDS(X, prmt_b32_ecr, permute(a, b, 0x3210221011100000 >> (c & 3) * 16)) \
  WORDS(X, prmt_b32_rc16, permute(a, b, c & 1 ? 0x3232 : 0x1010)) \
  X(lop3_b32, u32, u32, u32, u32, u32, look_up(a, b, c, e)) \
  EMU_BINARY(X, and_pred, pred, pred, a & b) \
  EMU_BINARY(X, or_pred, pred, pred, a | b) \
  EMU_BINARY(X, xor_pred, pred, pred, a ^ b) \
  EMU_UNARY(X, not_pred, pred, pred, !a) \
  /* Not instructions: parts of moves and conversions. */ \
  EMU_UNARY(X, copy_pred, pred, pred, a) \
  EMU_UNARY(X, high_half, u16, u32, a >> 16) \
  EMU_UNARY(X, high_byte, u16, u16, a >> 8) \
  EMU_BINARY(X, join_bytes, u16, u8, b << 8 | a) \
  EMU_BINARY(X, join_halves, u32, u16, (uint32_t)b << 16 | a)
// clang-format on

OPERATIONS(EMU_OPERATION_HANDLER)

const emu_operation emu_integer_operations[] = {OPERATIONS(EMU_OPERATION_ROW){0}};
