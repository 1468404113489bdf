#include "emulator/ptx/names.h"

enum { MAX_LOCAL_BYTES = 512 << 10, MAX_SHARED_BYTES = 48 << 10, MAX_RANGE = 1 << 22, MAX_LABEL_LENGTH = 1000 };

emu_scope_mark emu_scope_enter(emu_names *names) {
  BF_PUSH(names->parents, names->scope);
  names->scope = names->parents.count;
  return (emu_scope_mark){names->bindings.count, names->local_top};
}

void emu_scope_leave(emu_names *names, emu_scope_mark mark) {
  while (names->bindings.count > mark.bindings) {
    const emu_binding *binding = names->bindings.items[--names->bindings.count];
    bf_table_put(binding->table, binding->value.name.chars, binding->value.name.length, binding->hidden);
  }
  names->local_top = mark.local_top;
  names->scope = names->parents.items[names->scope - 1];
}

void emu_names_free(emu_names *names) {
  bf_arena_free(&names->arena);
  bf_table_free(&names->singles);
  bf_table_free(&names->ranges);
  bf_table_free(&names->labels);
  bf_table_free(&names->placed_shared);
  BF_RELEASE(names->bindings);
  BF_RELEASE(names->parents);
  BF_RELEASE(names->label_uses);
}

static emu_binding *bind_in(emu_names *names, bf_table *table, emu_word name, emu_value value) {
  emu_binding *binding = bf_arena_alloc(&names->arena, 1, sizeof *binding);
  *binding = (emu_binding){.value = value, .hidden = bf_table_get(table, name.chars, name.length), .table = table};
  binding->value.name = name;
  bf_table_put(table, name.chars, name.length, binding);
  BF_PUSH(names->bindings, binding);
  return binding;
}

emu_binding *emu_bind(emu_names *names, emu_word name, emu_value value) {
  return bind_in(names, &names->singles, name, value);
}

void emu_declare_registers(emu_names *names) {
  emu_decoder *d = names->d;
  const emu_declaration declaration = emu_parse_declaration(&d->lexer);
  const uint32_t bits = emu_types[declaration.type].bits;
  if (declaration.bytes * 8 > bits + 7) emu_error(&d->lexer, "the emulator has no vector registers");
  for (emu_word name = declaration.name;; name = emu_expect(&d->lexer, EMU_NAME)) {
    const emu_value first = emu_new_register(d, bits, false);
    if (emu_accept(&d->lexer, '<')) {
      const uint32_t range = bind_in(names, &names->ranges, name, first)->range =
          emu_expect_count(&d->lexer, MAX_RANGE);
      for (uint32_t i = 1; i < range; i++) emu_new_register(d, bits, false);
      emu_expect(&d->lexer, '>');
    } else {
      emu_bind(names, name, first);
    }
    if (!emu_accept(&d->lexer, ',')) return;
  }
}

static emu_value symbol_at(uint64_t address) { return (emu_value){.kind = EMU_SYMBOL, .literal.bits = address}; }

static emu_value place_shared(emu_names *names, const emu_declaration *declaration) {
  if (declaration->unsized) {
    names->dynamic_alignment = bf_max(names->dynamic_alignment, declaration->alignment);
    return (emu_value){.kind = EMU_DYNAMIC_SHARED};
  }
  // The key is the place in the text, so that every call of a function finds the same variable.
  const void *key = declaration->name.chars;
  uintptr_t address = (uintptr_t)bf_table_get(&names->placed_shared, &key, sizeof key);
  if (!address) {
    address = bf_round_up(EMU_SHARED_START + names->kernel->static_shared_bytes, declaration->alignment);
    names->kernel->static_shared_bytes = address + declaration->bytes - EMU_SHARED_START;
    if (names->kernel->static_shared_bytes > MAX_SHARED_BYTES)
      emu_error(&names->d->lexer, "a kernel has more than %d bytes of static shared memory", MAX_SHARED_BYTES);
    bf_table_put(&names->placed_shared, &key, sizeof key, (void *)address);
  }
  return symbol_at(address);
}

// The arguments of a call live in local memory, as the callee's variables do.
static emu_value place_local(emu_names *names, const emu_declaration *declaration) {
  const uint64_t offset = bf_round_up(names->local_top, declaration->alignment);
  names->local_top = offset + declaration->bytes;
  if (names->local_top > MAX_LOCAL_BYTES)
    emu_error(&names->d->lexer, "a thread has more than %d bytes of local memory", MAX_LOCAL_BYTES);
  names->kernel->local_bytes = bf_max(names->kernel->local_bytes, bf_round_up(names->local_top, 16));
  return symbol_at((uint64_t)EMU_LOCAL << EMU_REGION_SHIFT | offset);
}

void emu_declare_variable(emu_names *names, emu_space space) {
  const emu_declaration declaration = emu_parse_declaration(&names->d->lexer);
  emu_bind(names, declaration.name, (space == EMU_SHARED ? place_shared : place_local)(names, &declaration));
}

static bool find_in_range(const emu_names *names, emu_word name, emu_value *value) {
  uint32_t stem = name.length, index = 0;
  for (uint32_t scale = 1; scale < 100000000 && stem && name.chars[stem - 1] >= '0' && name.chars[stem - 1] <= '9';
       scale *= 10)
    index += scale * (name.chars[--stem] - '0');
  const emu_binding *binding = stem < name.length ? bf_table_get(&names->ranges, name.chars, stem) : NULL;
  while (binding && index >= binding->range) binding = binding->hidden;
  if (!binding) return false;
  *value = binding->value;
  value->row += index * (value->bits == 64 ? 2 : 1);
  return true;
}

emu_value emu_lookup(emu_names *names, emu_word name) {
  const emu_binding *binding = bf_table_get(&names->singles, name.chars, name.length);
  if (binding) return binding->value;
  emu_value value = {.kind = emu_word_is(name, "_") ? EMU_SINK : EMU_UNKNOWN_NAME};
  if (!find_in_range(names, name, &value)) {
    const emu_variable *variable = bf_table_get(&names->d->module->variables, name.chars, name.length);
    if (variable)
      value =
          variable->space == EMU_SHARED ? place_shared(names, &variable->declaration) : symbol_at(variable->address);
  }
  value.name = name;
  return value;
}

typedef struct label_key {
  uint32_t scope;
  char name[MAX_LABEL_LENGTH];
} label_key;

// Returns the key's length.
static size_t make_key(emu_names *names, emu_word name, label_key *key) {
  if (name.length > MAX_LABEL_LENGTH) emu_error(&names->d->lexer, "a label is too long");
  const size_t length = bf_min(name.length, MAX_LABEL_LENGTH);
  memcpy(key->name, name.chars, length);
  return sizeof key->scope + length;
}

void emu_define_label(emu_names *names, emu_word name) {
  label_key key;
  key.scope = names->scope;
  const size_t length = make_key(names, name, &key);
  if (bf_table_get(&names->labels, &key, length)) emu_error(&names->d->lexer, "%.*s is defined twice", EMU_WORD(name));
  bf_table_put(&names->labels, &key, length, (void *)(names->d->steps.count + 1));
}

uint32_t emu_use_label(emu_names *names, emu_word name) {
  const uint32_t label = emu_new_label(names->d);
  BF_PUSH(names->label_uses, (emu_label_use){name, names->scope, label, names->d->statement.line});
  return label;
}

void emu_resolve_labels(emu_names *names) {
  for (size_t i = 0; i < names->label_uses.count; i++) {
    const emu_label_use *use = &names->label_uses.items[i];
    label_key key;
    const size_t length = make_key(names, use->name, &key);
    uintptr_t found = 0;
    for (key.scope = use->scope; key.scope && !found; key.scope = names->parents.items[key.scope - 1])
      found = (uintptr_t)bf_table_get(&names->labels, &key, length);
    names->d->labels.items[use->label] = found - 1;
    if (found) continue;
    names->d->lexer.line = use->line;
    emu_error(&names->d->lexer, "there is no label %.*s", EMU_WORD(use->name));
  }
}
