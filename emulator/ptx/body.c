// Decodes a kernel's body: its declarations, labels and control flow. Calls are inlined, so warps need no stack.
#include "emulator/ops/ops.h"
#include "emulator/ptx/names.h"

enum { MAX_DEPTH = 200, MAX_PARAMETER_BYTES = 32764, MAX_STATEMENTS = 1 << 23 };

typedef struct body {
  emu_decoder d;
  emu_names names;
  bf_table opcodes;
  uint32_t depth, statements;
  uint32_t return_label;  // of the function being inlined
  bool inlining;
} body;

static void decode_block(body *b);

static void decode_branch(body *b) {
  emu_take(&b->d, "uni");
  emu_branch(&b->d, emu_use_label(&b->names, emu_expect(&b->d.lexer, EMU_NAME)));
}

static void emit_search(emu_decoder *d, emu_value index, const uint32_t *labels, uint32_t first, uint32_t count) {
  if (count == 1) {
    emu_branch(d, labels[first]);
    return;
  }
  const uint32_t upper = emu_new_label(d), half = count / 2;
  const emu_value above = emu_compute(d, "setp_ge_u32", (emu_value[]){index, emu_number(first + half)});
  emu_branch_if(d, above, upper);
  emit_search(d, index, labels, first, half);
  emu_place_label(d, upper);
  emit_search(d, index, labels, first + half, count - half);
}

static void decode_indexed_branch(body *b) {
  emu_decoder *d = &b->d;
  emu_require(d, emu_take(d, "idx"));
  emu_take(d, "uni");
  const emu_value index = emu_lookup(&b->names, emu_expect(&d->lexer, EMU_NAME));
  emu_expect(&d->lexer, ',');
  const emu_word name = emu_expect(&d->lexer, EMU_NAME);
  const emu_binding *list = bf_table_get(&b->names.singles, name.chars, name.length);
  if (!list || !list->targets) {
    emu_decode_error(d, "%.*s is not a list of branch targets", EMU_WORD(name));
    return;
  }
  const uint32_t after = emu_skip_if_guarded(d);
  emit_search(d, index, list->targets, 0, list->range);
  emu_place_label(d, after);
}

static void define_branch_targets(body *b, emu_word name) {
  BF_VECTOR(uint32_t) labels = {0};
  do BF_PUSH(labels, emu_use_label(&b->names, emu_expect(&b->d.lexer, EMU_NAME)));
  while (emu_accept(&b->d.lexer, ','));
  emu_binding *binding = emu_bind(&b->names, name, (emu_value){.kind = EMU_UNKNOWN_NAME});
  binding->targets = bf_arena_copy(&b->names.arena, labels.items, labels.count * sizeof *labels.items);
  binding->range = labels.count;
  BF_RELEASE(labels);
  emu_expect(&b->d.lexer, ';');
}

typedef BF_VECTOR(emu_value) argument_list;

static void parse_arguments(body *b, argument_list *arguments) {
  emu_lexer *lexer = &b->d.lexer;
  if (emu_accept(lexer, ')')) return;
  do BF_PUSH(*arguments, emu_lookup(&b->names, emu_expect(lexer, EMU_NAME)));
  while (emu_accept(lexer, ','));
  emu_expect(lexer, ')');
}

// Gives the callee's names in `list` to the caller's variables, from *next on.
static void bind_arguments(body *b, emu_lexer list, const argument_list *arguments, size_t *next) {
  if (!emu_accept(&list, '(') || list.token == ')') return;
  do {
    if (!emu_accept_word(&list, ".param")) emu_error(&list, "the emulator passes arguments only as .param");
    const emu_word name = emu_parse_declaration(&list).name;
    if (*next < arguments->count) emu_bind(&b->names, name, arguments->items[*next]);
    ++*next;
  } while (emu_accept(&list, ','));
}

static void inline_function(body *b, const emu_function *function, const argument_list *arguments) {
  emu_decoder *d = &b->d;
  const emu_scope_mark mark = emu_scope_enter(&b->names);
  size_t bound = 0;
  bind_arguments(b, function->results, arguments, &bound);
  bind_arguments(b, function->parameters, arguments, &bound);
  if (bound != arguments->count) emu_decode_error(d, "the arguments do not match the function's");
  const emu_lexer caller = d->lexer;
  const uint32_t caller_label = b->return_label;
  const bool was_inlining = b->inlining;
  b->return_label = emu_skip_if_guarded(d);
  b->inlining = true;
  d->lexer = function->body;
  emu_accept_word(&d->lexer, ".noreturn");
  decode_block(b);
  emu_place_label(d, b->return_label);
  emu_scope_leave(&b->names, mark);
  d->lexer = caller;
  d->statement.modifier_count = d->statement.operand_count = 0;
  d->statement.taken_modifiers = d->statement.taken_operands = 0;
  b->return_label = caller_label;
  b->inlining = was_inlining;
}

static void decode_call(body *b) {
  emu_decoder *d = &b->d;
  argument_list arguments = {0};
  emu_take(d, "uni");
  emu_require(d, d->statement.taken_modifiers == (1U << d->statement.modifier_count) - 1);
  if (emu_accept(&d->lexer, '(')) {
    parse_arguments(b, &arguments);
    emu_expect(&d->lexer, ',');
  }
  const emu_word name = emu_expect(&d->lexer, EMU_NAME);
  if (emu_accept(&d->lexer, ',') && emu_accept(&d->lexer, '(')) parse_arguments(b, &arguments);
  const emu_function *function = bf_table_get(&d->module->functions, name.chars, name.length);
  if (emu_word_is(name, "__assertfail"))
    emu_decode_trap(d);
  else if (!function || function->is_entry)
    emu_decode_error(d, "%.*s has no body here; the emulator has no external or indirect calls", EMU_WORD(name));
  else
    inline_function(b, function, &arguments);
  BF_RELEASE(arguments);
}

static void decode_return(body *b) {
  emu_take(&b->d, "uni");
  if (b->inlining && emu_word_is(b->d.statement.opcode, "ret"))
    emu_branch(&b->d, b->return_label);
  else
    emu_emit(&b->d, EMU_EXIT, NULL);
}

static void split_opcode(emu_decoder *d, emu_word text) {
  emu_statement *s = &d->statement;
  s->text = text;
  s->modifier_count = s->operand_count = s->value_count = s->taken_modifiers = s->taken_operands = 0;
  const char *end = text.chars + text.length, *dot = memchr(text.chars, '.', text.length);
  s->opcode = (emu_word){text.chars, (dot ? dot : end) - text.chars};
  while (dot && s->modifier_count < EMU_MAX_MODIFIERS) {
    const char *start = dot + 1;
    dot = memchr(start, '.', end - start);
    s->modifiers[s->modifier_count++] = (emu_word){start, (dot ? dot : end) - start};
  }
  emu_require(d, !dot);
}

static void decode_instruction(body *b, emu_word text) {
  emu_decoder *d = &b->d;
  const emu_statement *s = &d->statement;
  const size_t first = d->steps.count;
  split_opcode(d, text);
  const emu_opcode *opcode = bf_table_get(&b->opcodes, s->opcode.chars, s->opcode.length);
  const bool counted = !emu_word_is(s->opcode, "bf");
  if (emu_word_is(s->opcode, "bra")) {
    decode_branch(b);
  } else if (emu_word_is(s->opcode, "brx")) {
    decode_indexed_branch(b);
  } else if (emu_word_is(s->opcode, "call")) {
    decode_call(b);
  } else if (emu_word_is(s->opcode, "ret") || emu_word_is(s->opcode, "exit")) {
    decode_return(b);
  } else {
    emu_parse_operands(&b->names);
    (opcode ? opcode->decode : emu_decode_operation)(d);
  }
  emu_require(d, s->taken_modifiers == (1U << s->modifier_count) - 1);
  if (s->taken_operands != (1U << s->operand_count) - 1) emu_decode_error(d, "too many operands");
  if (counted && first < d->steps.count) d->steps.items[first].in.counted = true;
  emu_expect(&d->lexer, ';');
}

static void decode_directive(body *b) {
  emu_lexer *lexer = &b->d.lexer;
  if (emu_word_is(lexer->word, ".loc")) {
    emu_skip_line(lexer);
    return;
  }
  const emu_word word = emu_expect(lexer, EMU_DIRECTIVE);
  if (emu_word_is(word, ".reg"))
    emu_declare_registers(&b->names);
  else if (emu_word_is(word, ".shared"))
    emu_declare_variable(&b->names, EMU_SHARED);
  else if (emu_word_is(word, ".local") || emu_word_is(word, ".param"))
    emu_declare_variable(&b->names, EMU_LOCAL);
  else if (emu_word_is(word, ".pragma"))
    emu_expect(lexer, EMU_STRING);
  else
    emu_error(lexer, "the emulator does not know the directive %.*s", EMU_WORD(word));
  emu_expect(lexer, ';');
}

static void decode_statement(body *b) {
  emu_lexer *lexer = &b->d.lexer;
  emu_statement *s = &b->d.statement;
  s->line = lexer->line;
  s->guarded = emu_accept(lexer, '@');
  s->guard_negated = s->guarded && emu_accept(lexer, '!');
  if (s->guarded) {
    const emu_value guard = emu_lookup(&b->names, emu_expect(lexer, EMU_NAME));
    if (guard.kind != EMU_REGISTER || guard.bits != 1)
      emu_error(lexer, "%.*s is not a predicate", EMU_WORD(guard.name));
    s->guard = guard.row;
  }
  const emu_word word = emu_expect(lexer, EMU_NAME);
  if (s->guarded || !emu_accept(lexer, ':'))
    decode_instruction(b, word);
  else if (emu_accept_word(lexer, ".branchtargets"))
    define_branch_targets(b, word);
  else
    emu_define_label(&b->names, word);
}

static void decode_block(body *b) {
  emu_lexer *lexer = &b->d.lexer;
  if (++b->depth > MAX_DEPTH) emu_error(lexer, "braces or calls nest too deeply; the emulator has no recursion");
  const emu_scope_mark mark = emu_scope_enter(&b->names);
  emu_expect(lexer, '{');
  while (lexer->token != '}' && lexer->token != EMU_END) {
    if (++b->statements > MAX_STATEMENTS)
      emu_error(lexer, "a kernel has more than %d statements", MAX_STATEMENTS);
    else if (lexer->token == '{')
      decode_block(b);
    else if (lexer->token == EMU_DIRECTIVE)
      decode_directive(b);
    else if (!emu_accept(lexer, ';'))
      decode_statement(b);
  }
  emu_expect(lexer, '}');
  emu_scope_leave(&b->names, mark);
  b->depth--;
}

static void declare_parameters(body *b, emu_lexer list, emu_kernel *kernel) {
  if (!emu_accept(&list, '(') || list.token == ')') return;
  do {
    if (!emu_accept_word(&list, ".param")) emu_error(&list, "expected .param");
    const emu_declaration declaration = emu_parse_declaration(&list);
    const uint64_t offset = bf_round_up(kernel->parameter_bytes, declaration.alignment);
    kernel->parameter_bytes = offset + declaration.bytes;
    if (kernel->parameter_bytes > MAX_PARAMETER_BYTES)
      emu_error(&list, "a kernel has more than %d bytes of parameters", MAX_PARAMETER_BYTES);
    BF_PUSH(kernel->parameters, (emu_parameter){offset, declaration.bytes});
    const uint64_t address = (uint64_t)EMU_PARAMETER << EMU_REGION_SHIFT | offset;
    emu_bind(&b->names, declaration.name, (emu_value){.kind = EMU_SYMBOL, .literal.bits = address});
  } while (emu_accept(&list, ','));
  emu_expect(&list, ')');
}

static void parse_launch_bounds(emu_lexer *lexer, emu_kernel *kernel) {
  while (lexer->token == EMU_DIRECTIVE) {
    const emu_word word = emu_expect(lexer, EMU_DIRECTIVE);
    uint32_t product = 1;
    do product *= emu_expect_count(lexer, 1024);
    while (emu_accept(lexer, ','));
    if (emu_word_is(word, ".maxntid"))
      kernel->max_threads = product;
    else if (emu_word_is(word, ".reqntid"))
      kernel->max_threads = kernel->required_threads = product;
    else if (emu_word_is(word, ".minnctapersm"))
      kernel->min_blocks = product;
    else if (emu_word_is(word, ".maxnreg"))
      kernel->register_limit = product;
    else if (!emu_word_is(word, ".reqnctapercluster") || product != 1)
      emu_error(lexer, "the emulator does not know the directive %.*s", EMU_WORD(word));
  }
  const int64_t threads = bf_round_up(kernel->max_threads, 4 * EMU_LANES) * kernel->min_blocks;
  if (threads && !kernel->register_limit) kernel->register_limit = bf_min(EMU_SM_REGISTERS / threads / 8 * 8, 256);
}

bool emu_module_decode(const emu_module *module, const emu_function *entry, emu_kernel *kernel) {
  bf_text_free(&module->device->fault);
  body *b = bf_alloc(1, sizeof *b);
  emu_decoder *d = &b->d;
  *kernel = (emu_kernel){0};
  d->module = module;
  d->lexer = entry->body;
  b->names = (emu_names){.d = d, .kernel = kernel, .dynamic_alignment = 16};
  BF_PUSH(d->constants, 0);
  d->carry = emu_new_register(d, 32, false);
  emu_index_opcodes(&b->opcodes);
  emu_index_operations(&d->operations);

  declare_parameters(b, entry->parameters, kernel);
  parse_launch_bounds(&d->lexer, kernel);
  decode_block(b);
  d->statement.guarded = false;
  emu_emit(d, EMU_EXIT, NULL);
  emu_resolve_labels(&b->names);
  kernel->dynamic_shared_start = d->constants.items[EMU_DYNAMIC_SHARED_CONSTANT] =
      bf_round_up(EMU_SHARED_START + kernel->static_shared_bytes, b->names.dynamic_alignment);
  const bool decoded = !emu_failed(&d->lexer);
  if (decoded) emu_link(d, kernel);

  emu_names_free(&b->names);
  bf_table_free(&b->opcodes);
  bf_table_free(&d->operations);
  bf_table_free(&d->constant_indices);
  BF_RELEASE(d->steps);
  BF_RELEASE(d->operands);
  BF_RELEASE(d->constants);
  BF_RELEASE(d->rows);
  BF_RELEASE(d->labels);
  free(b);
  return decoded;
}

void emu_kernel_free(emu_kernel *kernel) {
  free(kernel->code);
  free(kernel->operands);
  free(kernel->constants);
  BF_RELEASE(kernel->parameters);
}
