#include "emulator/tensor_map.h"

#include <stddef.h>

_Static_assert(sizeof(emu_tensor_map) <= EMU_MAP_BYTES, "a map must fit in a CUtensorMap");

uint32_t emu_map_element_bytes(const emu_tensor_map *map) {
  static const uint8_t sizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 0, 8, 2};  // the rest change values on the way
  return map->elemtype < sizeof sizes ? sizes[map->elemtype] : 0;
}

const char *emu_map_problem(const emu_tensor_map *map) {
  if (map->rank >= EMU_MAP_RANK) return "has a rank that is not 1 to 5";
  if (!emu_map_element_bytes(map) || map->interleave_layout || map->fill_mode || map->swizzle_mode > 3)
    return "has a type, interleaving, fill or swizzle that the emulator does not model";
  for (uint32_t i = 0; i <= map->rank; i++) {
    if (!map->global_dim[i]) return "has a dimension of no elements";
    if (!map->element_stride[i] || map->element_stride[i] > 8) return "has an element stride that is not 1 to 8";
    if (!map->box_dim[i] || map->box_dim[i] > EMU_MAX_BOX) return "has a box that is not 1 to 256 elements each way";
    if ((i ? map->global_stride[i - 1] : map->global_address) % EMU_CHUNK_BYTES) return "is not aligned to 16 bytes";
    if (i && map->global_stride[i - 1] >> 40) return "has a stride of 2^40 bytes or more";
  }
  if (map->element_stride[0] != 1) return "has an innermost element stride, which the emulator does not model";
  const uint32_t row_bytes = map->box_dim[0] * emu_map_element_bytes(map);
  if (row_bytes % EMU_CHUNK_BYTES) return "has a box whose rows are not a multiple of 16 bytes";
  if (map->swizzle_mode && row_bytes != (uint32_t)EMU_CHUNK_BYTES << map->swizzle_mode)
    return "has a box whose rows are not as wide as its swizzle";
  return NULL;
}
