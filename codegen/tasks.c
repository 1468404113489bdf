// Writes the task table and lays out the control block. kerneldb/kernels/task.cuh describes and reads both.
#include <string.h>

#include "codegen/program.h"

enum { CACHE_LINE = 128, SECTOR = 32, FETCHED_WORDS = 64, SLOT_SHIFT = 48 };
#define NO_RECORD UINT32_MAX

typedef struct tabler {
  bf_program *program;
  const bf_plan *plan;
  uint32_t *counter_offsets;
} tabler;

static uint64_t pair(uint64_t low, uint64_t high) { return low | high << 32; }

static uint32_t reserve_control(bf_program *program, int64_t bytes, int64_t alignment) {
  int64_t offset = bf_round_up((int64_t)program->control_bytes, alignment);
  program->control_bytes = (uint64_t)(offset + bf_round_up(bytes, alignment));
  return (uint32_t)offset;
}

// A counter that many blocks add to has a cache line to itself.
static void place_counters(tabler *t) {
  for (size_t j = 0; j < t->plan->counters.count; j++) {
    t->counter_offsets[j] =
        reserve_control(t->program, sizeof(uint32_t), t->plan->counters.items[j] > 1 ? CACHE_LINE : SECTOR);
  }
}

static uint32_t add_record(tabler *t, size_t number, uint32_t next) {
  bf_program *program = t->program;
  const bf_task *task = &t->plan->tasks.items[number];
  const bf_call *call = &program->calls[task->op->id];
  uint32_t record = (uint32_t)program->table.count;
  BF_PUSH(program->table, pair(number, number - task->op->first_task));
  BF_PUSH(program->table,
          pair(call->body | call->pointers.count << 16, task->wait_count | (size_t)task->has_weights << 31));
  BF_PUSH(program->table, pair(task->signal < 0 ? 0 : t->counter_offsets[task->signal], next));
  for (size_t j = 0; j < call->pointers.count; j++) {
    const bf_buffer *buffer = call->pointers.items[j].buffer;
    int64_t offset = buffer->offset + call->pointers.items[j].first * (int64_t)bf_dtype_size(buffer->dtype);
    BF_PUSH(program->table, (uint64_t)bf_slot_of(t->plan, buffer) << SLOT_SHIFT | (uint64_t)offset);
  }
  for (size_t j = 0; j < task->wait_count; j++) {
    uint32_t counter = t->plan->waits.items[task->first_wait + j];
    BF_PUSH(program->table, pair(t->counter_offsets[counter], t->plan->counters.items[counter]));
  }
  return record;
}

static void set_half(bf_program *program, size_t half, uint32_t value) {
  memcpy((char *)program->table.items + half * sizeof value, &value, sizeof value);
}

static uint32_t add_lists(tabler *t, const bf_segment *segment) {
  bf_program *program = t->program;
  size_t veus = (size_t)segment->veus;
  size_t entry = program->table.count;
  uint32_t epochs =
      segment->kind == BF_LAUNCH_PERSISTENT ? reserve_control(program, 4L * segment->veus, CACHE_LINE) : 0;
  BF_PUSH(program->table, pair(veus, epochs));
  size_t *links = bf_alloc(veus, sizeof *links);  // for each vEU, the half word that is to point to its next record
  for (size_t veu = 0; veu < veus; veu++) {
    if (veu % 2 == 0) BF_PUSH(program->table, pair(NO_RECORD, NO_RECORD));
    links[veu] = 2 * (entry + 1) + veu;
  }
  for (size_t number = segment->first_task; number < segment->first_task + segment->task_count; number++) {
    uint32_t record = add_record(t, number, NO_RECORD);
    size_t *link = &links[t->plan->tasks.items[number].veu];
    set_half(program, *link, record);
    *link = 2 * ((size_t)record + 2) + 1;
  }
  free(links);
  return (uint32_t)entry;
}

void bf_write_tasks(bf_program *program) {
  const bf_plan *plan = program->plan;
  tabler t = {program, plan, bf_alloc(plan->counters.count, sizeof(uint32_t))};
  reserve_control(program, sizeof(bf_device_error), CACHE_LINE);
  if (plan->options->timeline)  // next, because task.cuh has its offset as a constant
    program->timeline_offset =
        reserve_control(program, (int64_t)(plan->tasks.count * sizeof(bf_task_stamps)), CACHE_LINE);
  place_counters(&t);
  for (size_t j = 0; j < plan->segments.count; j++) {
    const bf_segment *segment = &plan->segments.items[j];
    bf_launch *launch = &program->launches[j];

    launch->cooperative = segment->kind == BF_LAUNCH_PERSISTENT;
    launch->argument =
        segment->kind == BF_LAUNCH_OPERATOR ? add_record(&t, segment->first_task, NO_RECORD) : add_lists(&t, segment);
  }
  for (int j = 0; j < FETCHED_WORDS; j++)
    BF_PUSH(program->table, 0);  // a fetch reads this much, whatever the record's size
  free(t.counter_offsets);
}
