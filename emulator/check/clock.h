// What a thread knows to have happened before it: a sparse vector clock.
//
// Time is the number of a span, a stretch of one warp's run in which it does not synchronise. An entry (agent, time)
// covers the agent's accesses in all spans numbered below `time`. Agents nest: a block, a warp of it, a thread of that.
// So after a block barrier one entry stands for all its threads, and a clock stays about as long as the grid.
#ifndef BF_EMULATOR_CHECK_CLOCK_H
#define BF_EMULATOR_CHECK_CLOCK_H

#include <stdbool.h>
#include <stdint.h>

// Who within a block. The copies that complete on an mbarrier are an agent that no other contains.
enum { EMU_WHOLE_BLOCK = 0, EMU_FIRST_WARP = 1, EMU_FIRST_THREAD = 64, EMU_FIRST_MBARRIER = 2048 };
// An entry in one of the last two views says that the accesses have also passed a fence.proxy.async.
typedef enum emu_view { EMU_PLAIN_VIEW, EMU_SHARED_PROXY_VIEW, EMU_GLOBAL_PROXY_VIEW } emu_view;
enum { EMU_VIEW_SHIFT = 18, EMU_BLOCK_SHIFT = 20 };

static inline uint64_t emu_agent(uint32_t block, emu_view view, uint32_t who) {
  return (uint64_t)block << EMU_BLOCK_SHIFT | (uint64_t)view << EMU_VIEW_SHIFT | who;
}

typedef struct emu_clock_entry {
  uint64_t agent;
  uint32_t time;
} emu_clock_entry;

// Immutable and counted. NULL is the empty clock.
typedef struct emu_clock {
  uint32_t references, count;
  emu_clock_entry entries[];  // sorted by agent
} emu_clock;

// Each changes which clock *clock is, and keeps the counts right.
void emu_clock_assign(emu_clock **clock, emu_clock *value);
void emu_clock_join(emu_clock **clock, emu_clock *other);
void emu_clock_add(emu_clock **clock, const emu_clock_entry *sorted, uint32_t count);
// Copies the plain view into `view`.
void emu_clock_fence(emu_clock **clock, emu_view view);

// 0 if the agent has no entry of its own.
uint32_t emu_clock_time(const emu_clock *clock, uint64_t agent);

#endif
