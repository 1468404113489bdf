// The last accesses to each byte of a region. A page has one cell for every 16 bytes until a narrower access splits it.
#ifndef BF_EMULATOR_CHECK_SHADOW_H
#define BF_EMULATOR_CHECK_SHADOW_H

#include "emulator/check/check.h"

enum { EMU_PAGE_SHIFT = 10, EMU_PAGE_BYTES = 1 << EMU_PAGE_SHIFT, EMU_WIDEST_CELL_SHIFT = 4 };
enum { EMU_NEVER, EMU_HOST_SPAN, EMU_FIRST_SPAN };
// For a stamp's lane: every one of several threads must be known to be done, or any one of the warp will do.
enum { EMU_SEVERAL_LANES = EMU_LANES, EMU_ANY_LANE };

typedef enum emu_stamp_kind {
  EMU_STAMP_WEAK = EMU_WEAK,
  EMU_STAMP_BLOCK = EMU_BLOCK_SCOPE,
  EMU_STAMP_DEVICE = EMU_DEVICE_SCOPE,
  EMU_STAMP_CACHED,
  EMU_STAMP_IN_FLIGHT,  // an asynchronous write that has not been awaited
  EMU_STAMP_LANDED,     // one that has
  EMU_STAMP_ON_MBARRIER
} emu_stamp_kind;

typedef struct emu_stamp {
  uint32_t span;
  uint32_t lane : 6, kind : 3, wrote : 1, step : 22;
} emu_stamp;

typedef struct emu_cell {
  emu_stamp write, read;
  uint32_t others;  // a list of the accesses that these two displaced and do not stand for
} emu_cell;

typedef struct emu_page {
  emu_cell *cells;  // NULL while no kernel has touched the page
  uint8_t shift;    // a cell has 1 << shift bytes
  bool written;     // by the host, if there are no cells
} emu_page;

typedef struct emu_shadow {
  uint64_t bytes;
  emu_page pages[];
} emu_shadow;

// Gives the page cells of at most 1 << shift bytes.
void emu_page_split(emu_page *page, uint32_t shift);

// The cells of as many bytes from `offset` on as lie in its page. Lowers *bytes to that, and sets *count.
static inline emu_cell *emu_shadow_cells(emu_shadow *shadow, uint64_t offset, uint32_t *bytes, uint32_t *count) {
  emu_page *page = &shadow->pages[offset >> EMU_PAGE_SHIFT];
  const uint32_t within = offset % EMU_PAGE_BYTES;
  *bytes = bf_min(*bytes, EMU_PAGE_BYTES - within);
  const uint32_t shift = __builtin_ctz(within | *bytes | 1U << EMU_WIDEST_CELL_SHIFT);
  if (!page->cells || page->shift > shift) emu_page_split(page, shift);
  *count = *bytes >> page->shift;
  return page->cells + (within >> page->shift);
}

#endif
