// Writes and reads the .bfm file, whose layout docs/formats.md gives.
#ifndef BF_RUNTIME_BFM_H
#define BF_RUNTIME_BFM_H

#include "base/memory.h"
#include "runtime/artifact.h"

// Whether the file is meant as a .bfm, by its name or by its first bytes.
bool bf_is_bfm(const char *path);

// The same artifact gives the same bytes. After a failure or a kill, `path` is as it was.
BF_MUST_USE bf_status bf_artifact_write(const bf_artifact *artifact, const char *path);

// An artifact that was read. Its byte sections point into the file; a zero byte follows `ptx` and `report`.
typedef struct bf_bfm {
  bf_artifact artifact;
  bf_arena tables;
  bf_bytes mapped;
} bf_bfm;

// Checks the checksum, and that every count, offset and index is in range. `bytes` must outlive the result.
// The caller closes *bfm. On failure it is empty.
BF_MUST_USE bf_status bf_bfm_parse(bf_bytes bytes, bf_bfm *bfm);
// The same on a file, which it maps. Errors name the path.
BF_MUST_USE bf_status bf_bfm_open(const char *path, bf_bfm *bfm);
void bf_bfm_close(bf_bfm *bfm);

#endif
