#include "emulator/check/shadow.h"

emu_shadow *emu_shadow_new(uint64_t bytes) {
  emu_shadow *shadow = bf_alloc(1, sizeof *shadow + bf_ceil_div(bytes, EMU_PAGE_BYTES) * sizeof *shadow->pages);
  shadow->bytes = bytes;
  return shadow;
}

void emu_shadow_free(emu_shadow *shadow) {
  if (shadow) emu_shadow_reset(shadow, 0, shadow->bytes, false);
  free(shadow);
}

static emu_cell fresh_cell(bool written) { return (emu_cell){.write.span = written ? EMU_HOST_SPAN : EMU_NEVER}; }

void emu_page_split(emu_page *page, uint32_t shift) {
  emu_cell *cells = bf_alloc(EMU_PAGE_BYTES >> shift, sizeof *cells);
  for (uint32_t i = 0; i < (uint32_t)EMU_PAGE_BYTES >> shift; i++)
    cells[i] = page->cells ? page->cells[i << shift >> page->shift] : fresh_cell(page->written);
  free(page->cells);
  page->cells = cells;
  page->shift = shift;
}

void emu_shadow_reset(emu_shadow *shadow, uint64_t offset, uint64_t bytes, bool written) {
  for (const uint64_t end = offset + bytes; offset < end;) {
    uint32_t part = bf_min(end - offset, EMU_PAGE_BYTES), count = 0;
    if (offset % EMU_PAGE_BYTES == 0 && (part == EMU_PAGE_BYTES || end == shadow->bytes)) {
      emu_page *page = &shadow->pages[offset >> EMU_PAGE_SHIFT];
      free(page->cells);
      *page = (emu_page){.written = written};
    } else {
      emu_cell *cells = emu_shadow_cells(shadow, offset, &part, &count);
      for (uint32_t i = 0; i < count; i++) cells[i] = fresh_cell(written);
    }
    offset += part;
  }
}
