// Counts what a request costs the memory system: 32-byte sectors in global memory, passes over the banks in shared.
#include "emulator/memory.h"

enum { SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4, WAVEFRONT_BYTES = BANKS * BANK_BYTES };

static uint32_t count_sectors(const emu_access *access) {
  const uint32_t first = access->lowest / SECTOR_BYTES;
  const uint32_t last = ((uint64_t)access->highest + access->bytes - 1) / SECTOR_BYTES;
  if (access->lowest == access->highest) return last - first + 1;
  uint32_t sectors[EMU_LANES], count = 1, falls = 0;
  EMU_EACH_LANE(lane) sectors[lane] = access->offsets[lane] / SECTOR_BYTES;
  if (last - first < 64) {
    uint64_t seen = 0;
    EMU_EACH_LANE(lane) seen |= 1ULL << (sectors[lane] - first);
    return __builtin_popcountll(seen);
  }
  for (int lane = 1; lane < EMU_LANES; lane++) {
    count += sectors[lane] != sectors[lane - 1];
    falls += sectors[lane] < sectors[lane - 1];
  }
  if (!falls) return count;
  count = 0;
  for (uint32_t left = access->mask; left; count++) left &= ~emu_lanes_equal(sectors, sectors[__builtin_ctz(left)]);
  return count;
}

// The most different units that the lanes want from one group of banks.
static uint32_t worst_conflict(const uint32_t *units, uint32_t lanes, uint32_t groups) {
  uint32_t wanted[BANKS][EMU_LANES], worst = 1;
  uint8_t counts[BANKS] = {0};
  EMU_EACH_BIT(lane, lanes) {
    const uint32_t group = units[lane] & (groups - 1);
    uint32_t i = 0;
    while (i < counts[group] && wanted[group][i] != units[lane]) i++;
    if (i < counts[group]) continue;
    wanted[group][counts[group]++] = units[lane];
    worst = bf_max(worst, counts[group]);
  }
  return worst;
}

// Words are served to the whole warp at once, 8-byte accesses to half of it, and 16-byte ones to a quarter.
static void count_wavefronts(bf_counters *counters, const emu_access *access) {
  const uint32_t shift = access->bytes > 8 ? 4 : access->bytes > BANK_BYTES ? 3 : 2, width = WAVEFRONT_BYTES >> shift;
  const uint32_t mask = access->mask;
  uint32_t units[EMU_LANES], groups[EMU_LANES];
  EMU_EACH_LANE(lane) {
    units[lane] = access->offsets[lane] >> shift;
    groups[lane] = (mask >> lane & 1) << (units[lane] & (width - 1));
  }
  const bool one_line = access->highest - access->lowest < WAVEFRONT_BYTES - BANK_BYTES + 1;
  for (uint32_t first = 0; first < EMU_LANES; first += width) {
    const uint32_t lanes = mask & UINT32_MAX >> (EMU_LANES - width) << first;
    if (!lanes) continue;
    uint32_t used = 0;
    for (uint32_t lane = first; lane < first + width; lane += 8)
      for (uint32_t i = 0; i < 8; i++) used |= groups[lane + i];
    const bool spread = one_line || __builtin_popcount(used) == __builtin_popcount(lanes);
    counters->shared_wavefronts += spread ? 1 : worst_conflict(units, lanes, width);
    counters->shared_wavefronts_ideal++;
  }
}

void emu_count_traffic(bf_counters *counters, const emu_access *access, bool writes) {
  if (access->space == EMU_SHARED) count_wavefronts(counters, access);
  if (access->space != EMU_GLOBAL) return;
  *(writes ? &counters->global_write_bytes : &counters->global_read_bytes) +=
      (uint64_t)__builtin_popcount(access->mask) * access->bytes;
  counters->global_sectors += count_sectors(access);
}
