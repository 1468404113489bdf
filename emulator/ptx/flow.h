// A kernel's basic blocks, for laying out its code and allocating its registers.
#ifndef BF_EMULATOR_PTX_FLOW_H
#define BF_EMULATOR_PTX_FLOW_H

#include "emulator/ptx/decoder.h"

#define EMU_NO_BLOCK UINT32_MAX

typedef struct emu_basic_block {
  uint32_t first_step, end_step;
  uint32_t taken, next;  // successors, or EMU_NO_BLOCK
  uint32_t rank;         // in `order`; EMU_NO_BLOCK if nothing reaches it
  uint32_t start, end;   // in the kernel's code
  BF_VECTOR(uint32_t) predecessors;
} emu_basic_block;

typedef struct emu_flow {
  BF_VECTOR(emu_basic_block) blocks;
  BF_VECTOR(uint32_t) order;
} emu_flow;

// Replaces the virtual rows in the kernel's code by offsets into a register file that is as small as liveness allows.
void emu_allocate_registers(const emu_decoder *d, const emu_flow *flow, emu_kernel *kernel);

#endif
