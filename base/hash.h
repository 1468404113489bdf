// XXH3, which finds damage and tells contents apart. It is no defence against a forger.
#ifndef BF_BASE_HASH_H
#define BF_BASE_HASH_H

#include "base/file.h"

typedef struct bf_digest {
  uint64_t low, high;
} bf_digest;

// XXH3-128 of the parts laid end to end.
bf_digest bf_hash(const bf_bytes *parts, size_t part_count);

#endif
