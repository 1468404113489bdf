// Runs one warp. Lanes that diverge form groups; the group that is furthest behind runs until it catches another up.
#include "emulator/check/check.h"
#include "emulator/ops/ops.h"

static void add_group(emu_warp *warp, const emu_instruction *at, uint32_t lanes, int state) {
  if (lanes) warp->groups[warp->group_count++] = (emu_group){at, lanes, state};
}

// Takes out all lanes at the first instruction that a ready group is at. *limit is where the next group waits.
static bool take_group(emu_warp *warp, emu_group *taken, const emu_instruction **limit) {
  const emu_kernel *kernel = warp->launch->kernel;
  const emu_instruction *const end = kernel->code + kernel->code_count;
  *taken = (emu_group){.at = *limit = end};
  for (uint32_t i = 0; i < warp->group_count; i++)
    if (warp->groups[i].state == EMU_READY && warp->groups[i].at < taken->at) taken->at = warp->groups[i].at;
  for (uint32_t i = warp->group_count; i-- > 0;) {
    const emu_group group = warp->groups[i];
    if (group.at > taken->at && group.at < *limit) *limit = group.at;
    if (group.at != taken->at) continue;
    taken->lanes |= group.lanes;
    warp->groups[i] = warp->groups[--warp->group_count];
  }
  return taken->lanes != 0;
}

static void run_masked(emu_warp *warp, const emu_instruction *in, uint32_t mask) {
  uint32_t saved[4][EMU_LANES];  // no pure step has more targets
  for (uint32_t i = 0; i < in->target_count; i++) memcpy(saved[i], EMU_ROW(i), EMU_ROW_BYTES);
  in->run(warp, in, mask);
  for (uint32_t i = 0; i < in->target_count; i++) emu_copy_lanes(EMU_ROW(i), saved[i], ~mask);
}

// The live lanes that a collective step waits for.
static uint32_t members_of(emu_warp *warp, const emu_instruction *in, uint32_t mask) {
  if (in->kind == EMU_ALIGNED) return warp->live;
  const uint32_t *named = EMU_ROW(in->operand_count - 1);
  uint32_t members = 0, strangers = 0;
  EMU_EACH_LANE(lane) {
    members |= named[lane] & emu_lane_on(mask, lane);
    strangers |= ~named[lane] & mask & 1U << lane;
  }
  if (strangers)
    emu_fault(warp, in, __builtin_ctz(strangers), "a thread runs a .sync instruction whose mask leaves it out");
  return members & warp->live;
}

static void exit_lanes(emu_warp *warp, uint32_t lanes) {
  warp->live &= ~lanes;
  if (!warp->live && warp->order) emu_check_warp_exit(warp);
  for (uint32_t i = 0; i < warp->group_count; i++)
    if (warp->groups[i].state == EMU_PARKED) warp->groups[i].state = EMU_READY;
}

// Runs until the lanes split, stop or reach `limit`, and puts them back among the groups.
static void run_group(emu_warp *warp, emu_group group, const emu_instruction *limit, uint32_t *turns) {
  const emu_instruction *const code = warp->launch->kernel->code, *in = group.at;
  const uint32_t lanes = group.lanes, live = warp->live;
  uint64_t executed = 0;
  uint32_t going_on = lanes;  // to `in`
  while (in < limit) {
    uint32_t mask = lanes;
    executed += in->counted;
    if (in->guarded) {
      mask &= emu_mask_of(emu_row(warp, in->guard)) ^ (0U - in->guard_negated);
      if (!mask) {
        in++;
        continue;
      }
    }
    if (__builtin_expect(in->kind == EMU_PURE, true)) {
      (mask == live ? in->run : run_masked)(warp, in, mask);
      in++;
    } else if (in->kind == EMU_BRANCH) {
      const emu_instruction *to = code + in->number;
      if (to <= in && !--*turns) warp->stop = EMU_YIELD;
      if (mask == lanes && !warp->stop) {
        in = to;
        continue;
      }
      add_group(warp, to, mask, EMU_READY);
      going_on &= ~mask;
      in++;
      break;
    } else if (in->kind == EMU_EXIT) {
      exit_lanes(warp, mask);
      going_on &= ~mask;
      in++;
      break;
    } else if (in->kind != EMU_EFFECT && members_of(warp, in, mask) & ~mask) {
      executed -= in->counted;
      add_group(warp, in++, mask, EMU_PARKED);
      going_on &= ~mask;
      break;
    } else {
      in->run(warp, in, mask);
      in++;
      if (warp->stop) break;
    }
  }
  add_group(warp, in, going_on, warp->stop == EMU_SPIN ? EMU_ASLEEP : EMU_READY);
  if (warp->stop == EMU_SPIN) warp->stop = EMU_GO_ON;
  warp->launch->counters.warp_instructions += executed;
}

// All lanes are parked, at more than one instruction. Some barriers let lanes meet that way.
static bool meet_apart(emu_warp *warp) {
  for (uint32_t i = 0; i < warp->group_count; i++) {
    const emu_group first = warp->groups[i];
    uint32_t lanes = 0;
    for (uint32_t j = 0; j < warp->group_count; j++)
      if (emu_barriers_meet(warp, &first, &warp->groups[j])) lanes |= warp->groups[j].lanes;
    if (!lanes || members_of(warp, first.at, first.lanes) & ~lanes) continue;
    for (emu_group *group = warp->groups; group < warp->groups + warp->group_count; group++)
      if (group->lanes & lanes) *group = (emu_group){group->at + 1, group->lanes, EMU_READY};
    emu_meet_at_barrier(warp, &first, lanes);
    return true;
  }
  return false;
}

static void report_divergence(emu_warp *warp) {
  const emu_group *groups = warp->groups;
  emu_fault(warp, groups[0].at, __builtin_ctz(groups[0].lanes),
            "divergent barrier: threads of one warp wait for each other at different instructions");
  for (uint32_t i = 1; i < warp->group_count; i++)
    emu_fault_add_place(warp->launch, "and", emu_place_of(warp, groups[i].at, __builtin_ctz(groups[i].lanes)));
}

static bool any_asleep(const emu_warp *warp) {
  for (uint32_t i = 0; i < warp->group_count; i++)
    if (warp->groups[i].state == EMU_ASLEEP) return true;
  return false;
}

bool emu_warp_run(emu_warp *warp, uint32_t turns) {
  for (uint32_t i = 0; i < warp->group_count; i++)
    if (warp->groups[i].state == EMU_ASLEEP) warp->groups[i].state = EMU_READY;
  warp->stop = EMU_GO_ON;
  while (!warp->stop && warp->live) {
    emu_group group;
    const emu_instruction *limit = NULL;
    if (take_group(warp, &group, &limit))
      run_group(warp, group, limit, &turns);
    else if (any_asleep(warp))
      warp->stop = EMU_SPIN;
    else if (!meet_apart(warp))
      report_divergence(warp);
  }
  return warp->stop == EMU_YIELD;
}

void emu_warp_polled(emu_warp *warp, const emu_instruction *in, uint32_t mask, uint64_t address) {
  uint64_t seen = ((uintptr_t)in ^ address << 20) * 0x9e3779b97f4a7c15 + mask;
  for (uint32_t i = 0; i < in->target_count; i++)
    EMU_EACH_BIT(lane, mask) seen = (seen ^ EMU_ROW(i)[lane]) * 0x100000001b3;
  for (int i = 0; i < EMU_POLL_SLOTS; i++) {
    if (warp->polls[i] != seen || warp->stop) continue;
    // A loop may poll an abort word too. The poll that acquires is the one to report.
    if (!warp->poll || in->memory.order || !warp->poll->memory.order) {
      warp->poll = in;
      warp->poll_address = address;
    }
    warp->launch->idle_polls++;
    warp->stop = EMU_SPIN;
    return;
  }
  memmove(warp->polls + 1, warp->polls, sizeof warp->polls - sizeof seen);
  warp->polls[0] = seen;
  warp->launch->idle_polls = 0;
}

void emu_warp_signalled(emu_warp *warp) {
  emu_launch *launch = warp->launch;
  launch->signals++;
  launch->idle_polls = 0;
  // Letting the waiters go at once exposes what the signaller does too late.
  if (!warp->stop && launch->device->options.seed && emu_random(launch->device) & 1) warp->stop = EMU_YIELD;
}
