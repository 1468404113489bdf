// Linear-scan allocation. PTX gives each value a register of its own, tens of thousands in a fused kernel, and a
// thousand warps cannot each hold that many rows. A step's target shares a row with a source only if the PTX says so.
#include "emulator/ptx/flow.h"

// A block that reads a row before it writes it, or that writes all the lanes that run.
typedef struct mention {
  uint32_t block, next;
  bool reads;
} mention;

// Links and the `block` fields count from one.
typedef struct lifetime {
  uint32_t start, end;  // `end` is past the last step; 0 if the row is unused
  uint32_t mentions, read_in_block, written_in_block;
  uint32_t next_to_start, next_to_end, slot;
} lifetime;

typedef struct allocator {
  const emu_flow *flow;
  lifetime *rows;
  BF_VECTOR(mention) mentions;
  BF_VECTOR(uint32_t) pending;
  uint32_t *written, *live_in;  // for each block, the row being traced (plus one) if this holds for it
} allocator;

static void extend(lifetime *row, uint32_t at) {
  if (!row->end || at < row->start) row->start = at;
  if (at >= row->end) row->end = at + 1;
}

static void note(allocator *a, uint32_t operand, uint32_t block, uint32_t at, bool reads, bool kills) {
  if (operand & 1) return;
  lifetime *row = &a->rows[operand / 2];
  extend(row, at);
  if (row->written_in_block == block + 1 || (reads ? row->read_in_block == block + 1 : !kills)) return;
  *(reads ? &row->read_in_block : &row->written_in_block) = block + 1;
  BF_PUSH(a->mentions, (mention){block, row->mentions, reads});
  row->mentions = a->mentions.count;
}

static void note_block(allocator *a, const emu_decoder *d, const emu_kernel *kernel, uint32_t index) {
  const emu_basic_block *block = &a->flow->blocks.items[index];
  for (uint32_t at = block->start; at < block->end; at++) {
    const emu_instruction *in = &kernel->code[at];
    if (in->guarded) note(a, in->guard, index, at, true, false);
    for (uint32_t i = in->operand_count; i-- > 0;) {
      const bool is_target = i < in->target_count;
      note(a, in->operands[i], index, at, !is_target,
           is_target && (!in->guarded || d->rows.items[in->operands[i] / 2]));
    }
  }
}

// Walks back from each read to the writes that reach it.
static void trace(allocator *a, uint32_t index) {
  lifetime *row = &a->rows[index];
  const emu_basic_block *blocks = a->flow->blocks.items;
  for (uint32_t link = row->mentions; link; link = a->mentions.items[link - 1].next) {
    const mention *m = &a->mentions.items[link - 1];
    (m->reads ? a->live_in : a->written)[m->block] = index + 1;
    if (m->reads) BF_PUSH(a->pending, m->block);
  }
  while (a->pending.count) {
    const emu_basic_block *block = &blocks[a->pending.items[--a->pending.count]];
    extend(row, block->start);
    for (size_t i = 0; i < block->predecessors.count; i++) {
      const uint32_t from = block->predecessors.items[i];
      extend(row, blocks[from].end - 1);
      if (a->written[from] == index + 1 || a->live_in[from] == index + 1) continue;
      a->live_in[from] = index + 1;
      BF_PUSH(a->pending, from);
    }
  }
}

static uint32_t assign_slots(lifetime *rows, uint32_t row_count, uint32_t code_count) {
  uint32_t *starting = bf_alloc(code_count + 1, sizeof *starting), *ending = bf_alloc(code_count + 1, sizeof *ending);
  for (uint32_t i = 0; i < row_count; i++) {
    if (!rows[i].end) continue;
    rows[i].next_to_start = starting[rows[i].start];
    rows[i].next_to_end = ending[rows[i].end];
    starting[rows[i].start] = ending[rows[i].end] = i + 1;
  }
  BF_VECTOR(uint32_t) unused = {0};
  uint32_t slots = 0;
  for (uint32_t at = 0; at < code_count; at++) {
    for (uint32_t i = ending[at]; i; i = rows[i - 1].next_to_end) BF_PUSH(unused, rows[i - 1].slot);
    for (uint32_t i = starting[at]; i; i = rows[i - 1].next_to_start)
      rows[i - 1].slot = unused.count ? unused.items[--unused.count] : slots++;
  }
  BF_RELEASE(unused);
  free(starting);
  free(ending);
  return slots;
}

static uint32_t offset_of(const lifetime *rows, uint32_t operand) {
  return operand & 1 ? operand / 2 * EMU_ROW_BYTES + 1 : rows[operand / 2].slot * EMU_ROW_BYTES;
}

void emu_allocate_registers(const emu_decoder *d, const emu_flow *flow, emu_kernel *kernel) {
  allocator a = {.flow = flow,
                 .rows = bf_alloc(d->rows.count, sizeof *a.rows),
                 .written = bf_alloc(flow->blocks.count, sizeof *a.written),
                 .live_in = bf_alloc(flow->blocks.count, sizeof *a.live_in)};
  for (size_t rank = 0; rank < flow->order.count; rank++) note_block(&a, d, kernel, flow->order.items[rank]);
  for (uint32_t row = 0; row < d->rows.count; row++) trace(&a, row);
  kernel->register_rows = assign_slots(a.rows, d->rows.count, kernel->code_count);

  uint32_t *operand = kernel->operands;
  for (emu_instruction *in = kernel->code; in < kernel->code + kernel->code_count; in++) {
    if (in->guarded) in->guard = offset_of(a.rows, in->guard);
    for (uint32_t i = 0; i < in->operand_count; i++, operand++) *operand = offset_of(a.rows, *operand);
  }
  free(a.rows);
  free(a.written);
  free(a.live_in);
  BF_RELEASE(a.mentions);
  BF_RELEASE(a.pending);
}
