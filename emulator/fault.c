// Says where a launch went wrong, in the model's own names where the artifact has them.
#include "emulator/machine.h"

emu_place emu_place_of(const emu_warp *warp, const emu_instruction *in, int lane) {
  return (emu_place){warp->block->index, warp->index, warp->task, in->line, lane};
}

void emu_fault_add_place(emu_launch *launch, const char *label, emu_place place) {
  bf_text *text = &launch->device->fault;
  const bf_artifact *artifact = launch->artifact;
  bf_text_printf(text, "\n  %s ", label);
  if (place.task < artifact->task_count && artifact->task_notes[place.task].op < artifact->operator_count) {
    const bf_task_note *task = &artifact->task_notes[place.task];
    bf_text_printf(text, "rTask %u (tile %u of %s), ", place.task, task->tile, artifact->operator_notes[task->op].name);
  }
  if (place.lane < 0)
    bf_text_printf(text, "block %u, warp %u", place.block, place.warp);
  else
    bf_text_printf(text, "block %u, thread %u", place.block, place.warp * EMU_LANES + place.lane);
  bf_text_printf(text, ", PTX line %u", place.line);
}

void emu_fault(emu_warp *warp, const emu_instruction *in, int lane, const char *format, ...) {
  emu_launch *launch = warp->launch;
  warp->stop = EMU_FAULT;
  if (launch->failed) return;
  launch->failed = true;
  va_list args;
  va_start(args, format);
  bf_text_vprintf(&launch->device->fault, format, args);
  va_end(args);
  emu_fault_add_place(launch, "at", emu_place_of(warp, in, lane));
}

uint64_t emu_slot_address(const emu_launch *launch, uint32_t slot) {
  const bf_artifact *artifact = launch->artifact;
  uint64_t address = 0;
  if (artifact->launch_count && launch->kernel->parameters.count &&
      slot < launch->kernel->parameters.items[0].bytes / sizeof address)
    memcpy(&address, launch->parameters + slot * sizeof address, sizeof address);
  return address;
}

static void describe_slot(const bf_artifact *artifact, size_t slot, bf_text *text) {
  static const char *const fixed[] = {"the control block", "the arena", "the weights", "the task table"};
  if (slot < BF_SLOT_FIRST_PORT) {
    bf_text_printf(text, "%s", fixed[slot]);
    return;
  }
  const size_t port = slot - BF_SLOT_FIRST_PORT, first_state = artifact->input_count + artifact->output_count;
  bf_text_printf(text, port < artifact->input_count ? "input " : port < first_state ? "output " : "state ");
  bf_text_quote(text, port < artifact->input_count ? artifact->inputs[port].name
                      : port < first_state         ? artifact->outputs[port - artifact->input_count].name
                                                   : artifact->states[port - first_state].name);
}

void emu_describe_address(const emu_launch *launch, uint64_t address, bf_text *text) {
  const bf_artifact *artifact = launch->artifact;
  const uint64_t region = address >> EMU_REGION_SHIFT, offset = address - (region << EMU_REGION_SHIFT);
  if (region > EMU_GENERIC && region < EMU_GLOBAL) {
    static const char *const names[] = {"shared memory", "local memory", "the parameters"};
    bf_text_printf(text, "byte %ld of %s", offset - (region == EMU_SHARED ? EMU_SHARED_START : 0), names[region - 1]);
    return;
  }
  const uint32_t slots = BF_SLOT_FIRST_PORT + artifact->input_count + artifact->output_count + artifact->state_count;
  uint32_t nearest = 0;
  uint64_t base = 0;
  for (uint32_t slot = 0; slot < slots; slot++) {
    const uint64_t start = emu_slot_address(launch, slot);
    if (start >> EMU_REGION_SHIFT != region || start > address || start <= base) continue;
    nearest = slot;
    base = start;
  }
  if (!base) {
    bf_text_printf(text, "address 0x%lx", address);
    return;
  }
  bf_text_printf(text, "byte %lu of ", address - base);
  describe_slot(artifact, nearest, text);
}
