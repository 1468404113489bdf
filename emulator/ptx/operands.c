// Reads a statement's operands. A special register or a negated predicate becomes a step that fills a temporary.
#include "emulator/ops/ops.h"
#include "emulator/ptx/names.h"

static int64_t parse_offset(emu_lexer *lexer) {
  return emu_accept(lexer, '+') || lexer->token == '-' ? (int64_t)emu_expect_literal(lexer).bits : 0;
}

static emu_value parse_value(emu_names *names) {
  emu_decoder *d = names->d;
  const bool negated = emu_accept(&d->lexer, '!');
  if (!negated && d->lexer.token != EMU_NAME) return (emu_value){.literal = emu_expect_literal(&d->lexer)};
  emu_value value = emu_lookup(names, emu_expect(&d->lexer, EMU_NAME));
  if (value.kind == EMU_UNKNOWN_NAME) emu_read_special(d, &value);
  return negated ? emu_compute(d, "not_pred", &value) : value;
}

static void add_value(emu_names *names) {
  emu_statement *s = &names->d->statement;
  const emu_value value = parse_value(names);
  if (s->value_count == EMU_MAX_VALUES)
    emu_decode_error(names->d, "too many operands");
  else
    s->values[s->value_count++] = value;
}

static void add_vector(emu_names *names) {
  do add_value(names);
  while (emu_accept(&names->d->lexer, ','));
  emu_expect(&names->d->lexer, '}');
}

static void parse_operand(emu_names *names, emu_operand *operand) {
  emu_lexer *lexer = &names->d->lexer;
  emu_statement *s = &names->d->statement;
  if (emu_accept(lexer, '{')) {
    operand->shape = EMU_VECTOR;
    add_vector(names);
  } else if (emu_accept(lexer, '[')) {
    operand->shape = EMU_ADDRESS;
    add_value(names);
    operand->offset = parse_offset(lexer);
    if (emu_accept(lexer, ',') && emu_accept(lexer, '{')) add_vector(names);
    emu_expect(lexer, ']');
  } else {
    add_value(names);
    emu_value *value = &s->values[s->value_count - 1];
    if (value->kind == EMU_SYMBOL) value->literal.bits += parse_offset(lexer);
    if (!emu_accept(lexer, '|')) return;
    operand->shape = EMU_VECTOR;
    add_value(names);
  }
}

void emu_parse_operands(emu_names *names) {
  emu_decoder *d = names->d;
  emu_statement *s = &d->statement;
  if (d->lexer.token == ';') return;
  do {
    const uint32_t first = s->value_count;
    emu_operand operand = {.values = s->values + first};
    parse_operand(names, &operand);
    operand.count = s->value_count - first;
    if (s->operand_count == EMU_MAX_OPERANDS) emu_decode_error(d, "too many operands");
    if (!emu_failed(&d->lexer)) s->operands[s->operand_count++] = operand;
  } while (emu_accept(&d->lexer, ','));
}
