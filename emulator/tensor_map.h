// The description of a tensor that cp.async.bulk.tensor takes. A GPU's layout of its 128 bytes is the GPU's own, so
// kernels get one only from cuTensorMapEncodeTiled or tensormap.replace. Fields have the latter's names and values.
#ifndef BF_EMULATOR_TENSOR_MAP_H
#define BF_EMULATOR_TENSOR_MAP_H

#include <stdint.h>

enum { EMU_MAP_BYTES = 128, EMU_MAP_ALIGNMENT = 64, EMU_MAP_RANK = 5, EMU_MAX_BOX = 256, EMU_CHUNK_BYTES = 16 };

typedef struct emu_tensor_map {
  uint64_t global_address, global_stride[EMU_MAP_RANK - 1];
  uint32_t global_dim[EMU_MAP_RANK], box_dim[EMU_MAP_RANK], element_stride[EMU_MAP_RANK];
  uint32_t rank;  // one less than the rank
  uint32_t elemtype, interleave_layout, swizzle_mode, fill_mode;
} emu_tensor_map;

// 0 for a type that the emulator does not copy.
uint32_t emu_map_element_bytes(const emu_tensor_map *map);
// What is wrong with the map, to follow "a tensor map", or NULL.
const char *emu_map_problem(const emu_tensor_map *map);

#endif
