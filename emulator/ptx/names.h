// The names in a function's body: registers, variables and labels, each visible within its braces.
#ifndef BF_EMULATOR_PTX_NAMES_H
#define BF_EMULATOR_PTX_NAMES_H

#include "emulator/ptx/decoder.h"

typedef struct emu_binding {
  emu_value value;
  uint32_t range;           // of "%r<range>"; 0 for a single name
  const uint32_t *targets;  // of .branchtargets: `range` labels
  struct emu_binding *hidden;
  bf_table *table;
} emu_binding;

typedef struct emu_label_use {
  emu_word name;
  uint32_t scope, label, line;
} emu_label_use;

typedef struct emu_names {
  emu_decoder *d;
  emu_kernel *kernel;
  bf_arena arena;
  bf_table singles, ranges, labels, placed_shared;
  BF_VECTOR(emu_binding *) bindings;
  BF_VECTOR(uint32_t) parents;  // of each scope
  BF_VECTOR(emu_label_use) label_uses;
  uint32_t scope, local_top, dynamic_alignment;
} emu_names;

typedef struct emu_scope_mark {
  size_t bindings;
  uint32_t local_top;
} emu_scope_mark;

emu_scope_mark emu_scope_enter(emu_names *names);
void emu_scope_leave(emu_names *names, emu_scope_mark mark);
void emu_names_free(emu_names *names);

emu_binding *emu_bind(emu_names *names, emu_word name, emu_value value);
// Each reads what follows its directive, up to the semicolon.
void emu_declare_registers(emu_names *names);
void emu_declare_variable(emu_names *names, emu_space space);
emu_value emu_lookup(emu_names *names, emu_word name);

void emu_define_label(emu_names *names, emu_word name);
// A label that emu_resolve_labels will place where the name is.
uint32_t emu_use_label(emu_names *names, emu_word name);
void emu_resolve_labels(emu_names *names);

// Reads operands up to the semicolon into the decoder's statement.
void emu_parse_operands(emu_names *names);

#endif
