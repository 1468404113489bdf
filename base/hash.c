#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

bf_digest bf_hash(const bf_bytes *parts, size_t part_count) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  for (size_t i = 0; i < part_count; i++)
    if (parts[i].size) XXH3_128bits_update(&state, parts[i].data, parts[i].size);
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return (bf_digest){hash.low64, hash.high64};
}
