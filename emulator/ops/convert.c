// cvt. The common forms are operations; the rest go one lane at a time through a long double, which holds any value.
#include <math.h>

#include "emulator/ops/formats.h"
#include "emulator/ops/operation.h"

static inline uint32_t to_tf32(float a) {
  const uint32_t bits = emu_float_bits(a);
  return ((bits & 0x7fffffff) < 0x7f800000 ? bits + 0x1000 : a != a ? 0x7fffffff : bits) & 0xffffe000;
}

static inline int32_t to_s32(float a) {
  const int32_t inside = (int32_t)(fabsf(a) < 0x1p31F ? a : 0);
  return a >= 0x1p31F ? INT32_MAX : a <= -0x1p31F ? INT32_MIN : inside;
}

// clang-format off
#define INTEGRAL(X, mode, function) \
  EMU_UNARY(X, cvt_##mode##_f32_f32, f32, f32, function##f(a)) \
  EMU_UNARY(X, cvt_##mode##_f64_f64, f64, f64, function(a)) \
  EMU_UNARY(X, cvt_##mode##_s32_f32, s32, f32, to_s32(function##f(a)))

#define FROM_INTEGER(X, T) \
  EMU_UNARY(X, cvt_rn_f32_##T, f32, T, (float)a) \
  EMU_UNARY(X, cvt_rn_f64_##T, f64, T, (double)a)

#define HALF(X, T) \
  EMU_UNARY(X, cvt_f32_##T, f32, u16, emu_from_##T(a)) \
  EMU_UNARY(X, cvt_rn_##T##_f32, u16, f32, emu_to_##T(a)) \
  EMU_BINARY(X, cvt_rn_##T##x2_f32, u32, f32, emu_to_##T(a) << 16 | emu_to_##T(b))

#define OPERATIONS(X) \
  INTEGRAL(X, rni, rint) INTEGRAL(X, rzi, trunc) INTEGRAL(X, rmi, floor) INTEGRAL(X, rpi, ceil) \
  FROM_INTEGER(X, u16) FROM_INTEGER(X, s16) FROM_INTEGER(X, u32) FROM_INTEGER(X, s32) \
  FROM_INTEGER(X, u64) FROM_INTEGER(X, s64) \
  HALF(X, f16) HALF(X, bf16) \
  EMU_UNARY(X, cvt_rna_tf32_f32, u32, f32, to_tf32(a)) \
  EMU_UNARY(X, cvt_sat_f32_f32, f32, f32, a > 0 ? (a < 1 ? a : 1) : 0) \
  EMU_UNARY(X, cvt_f64_f32, f64, f32, a) \
  EMU_UNARY(X, cvt_rn_f32_f64, f32, f64, (float)a)
// clang-format on

OPERATIONS(EMU_OPERATION_HANDLER)

const emu_operation emu_convert_operations[] = {OPERATIONS(EMU_OPERATION_ROW){0}};

// Extends the low bits of one row, as the type `convert.from`, to one row or two.
static void run_extend(emu_warp *warp, const emu_instruction *in, uint32_t mask) {
  (void)mask;
  const emu_type_info *type = &emu_types[in->convert.from];
  const uint32_t kept = UINT32_MAX >> (32 - type->bits), sign = type->class == 's' ? 1U << (type->bits - 1) : 0;
  const uint32_t *from = EMU_ROW(in->target_count);
  uint32_t *low = EMU_ROW(0), *high = EMU_ROW(in->target_count - 1);
  EMU_EACH_LANE(lane) low[lane] = ((from[lane] & kept) ^ sign) - sign;
  if (high != low) EMU_EACH_LANE(lane) high[lane] = sign ? (int32_t)low[lane] >> 31 : 0;
}

static long double value_of(emu_type type, uint64_t bits) {
  const int unused = 64 - emu_types[type].bits;
  if (emu_types[type].class == 'f') return emu_decode_float(type, bits);
  if (emu_types[type].class == 's') return (int64_t)(bits << unused) >> unused;
  return bits << unused >> unused;
}

static uint64_t convert(const emu_instruction *in, uint64_t bits) {
  const emu_type to = emu_element_type(in->convert.to), from = emu_element_type(in->convert.from);
  long double value = value_of(from, bits);
  if (in->convert.integral) value = emu_round_to_integer(value, in->convert.rounding);
  if (emu_types[to].class == 'f') {
    if (in->convert.saturate) value = value > 0 ? fminl(value, 1) : 0;
    if (in->convert.relu && value <= 0) value = 0;
    return emu_encode_float(to, value, in->convert.rounding, in->convert.finite);
  }
  if (isnan(value)) return from == EMU_f64 || emu_types[to].bits == 64 ? UINT64_MAX << (emu_types[to].bits - 1) : 0;
  const bool is_signed = emu_types[to].class == 's';
  const long double span = ldexpl(1, emu_types[to].bits - is_signed);
  if (in->convert.saturate || emu_types[from].class == 'f')
    value = fmaxl(fminl(value, span - 1), is_signed ? -span : 0);
  const uint64_t wrapped = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
  return is_signed ? (uint64_t)(int64_t)value_of(to, wrapped) : (uint64_t)value_of(to, wrapped);
}

static void run_convert(emu_warp *warp, const emu_instruction *in, uint32_t mask) {
  const uint32_t source = in->target_count;
  const emu_type to = emu_element_type(in->convert.to), from = emu_element_type(in->convert.from);
  EMU_EACH_BIT(lane, mask) {
    const uint64_t first = EMU_ROW(source)[lane], last = EMU_ROW(in->operand_count - 1)[lane];
    uint64_t result = convert(in, emu_types[from].bits == 64 ? last << 32 | first : last);
    if (to != in->convert.to)
      result |= convert(in, from == in->convert.from ? first : first >> emu_types[from].bits) << emu_types[to].bits;
    for (uint32_t i = 0; i < in->target_count; i++) EMU_ROW(i)[lane] = result >> 32 * i;
  }
}

static void emit_general(emu_decoder *d, emu_value target, emu_value source) {
  emu_instruction form = {.convert = {.to = emu_take_type(d)}};
  const emu_type to = form.convert.to, from = form.convert.from = emu_take_type(d);
  const int integral = emu_take_one(d, "rni rzi rmi rpi");
  form.convert.integral = integral >= 0;
  form.convert.rounding = integral >= 0        ? (emu_rounding)integral
                          : emu_take(d, "rna") ? EMU_NEAREST_AWAY
                                               : emu_take_rounding(d);
  form.convert.saturate = emu_take(d, "sat");
  form.convert.finite = emu_take(d, "satfinite");
  form.convert.relu = emu_take(d, "relu");
  emu_require(d, !strchr("bp", emu_types[to].class) && !strchr("bp", emu_types[from].class));

  const bool integers = emu_types[to].class != 'f' && emu_types[from].class != 'f' && !form.convert.saturate;
  const emu_type narrower = emu_types[from].bits < emu_types[to].bits ? from : to;
  // An integer fills a register that is wider than its type.
  const emu_type stored = target.bits == 64 && emu_types[to].class != 'f' ? EMU_b64 : to;
  if (integers && emu_types[narrower].bits <= 32 && (narrower == to || target.bits == emu_types[to].bits)) {
    emu_emit(d, EMU_PURE, run_extend)->convert.from = narrower;
    emu_target(d, target, stored);
    emu_source(d, source, narrower);
    return;
  }
  emu_emit(d, EMU_EFFECT, run_convert)->convert = form.convert;
  emu_target(d, target, stored);
  emu_source(d, source, from);
  if (emu_element_type(to) != to && from == EMU_f32) emu_source(d, emu_scalar(d, 2), from);
}

static bool has_type_at(const emu_decoder *d, uint32_t from_end, emu_type type) {
  const emu_statement *s = &d->statement;
  return s->modifier_count >= from_end && emu_type_named(s->modifiers[s->modifier_count - from_end]) == type;
}

static void decode_convert(emu_decoder *d) {
  const bool flush = emu_take(d, "ftz"), flush_result = flush && has_type_at(d, 2, EMU_f32);
  emu_value sources[2] = {emu_scalar(d, 1)};
  if (flush && has_type_at(d, 1, EMU_f32)) sources[0] = emu_compute(d, "flush", sources);
  const emu_value target = flush_result ? emu_temporary(d, EMU_f32) : emu_scalar(d, 0);
  const emu_operation *operation = target.bits == 64 && has_type_at(d, 2, EMU_s32) ? NULL : emu_take_operation(d);
  if (operation && operation->sources[1]) sources[1] = emu_scalar(d, 2);
  if (operation)
    emu_compute_into(d, operation->name, target, sources);
  else
    emit_general(d, target, sources[0]);
  if (flush_result) emu_compute_into(d, "flush", emu_scalar(d, 0), &target);
}

const emu_opcode emu_convert_opcodes[] = {{"cvt", decode_convert}, {0}};
