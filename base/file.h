// Mapped reads, and writes that are all or nothing.
#ifndef BF_BASE_FILE_H
#define BF_BASE_FILE_H

#include "base/status.h"

typedef struct bf_bytes {
  const void *data;
  size_t size;
} bf_bytes;

// Maps a regular file read-only. The caller unmaps it. On failure *file is empty. Errors name the path.
BF_MUST_USE bf_status bf_file_map(const char *path, bf_bytes *file);
void bf_file_unmap(bf_bytes *file);

// Writes `parts` one after another as `path`. After a failure or a kill, `path` is as it was.
BF_MUST_USE bf_status bf_file_write(const char *path, const bf_bytes *parts, size_t part_count);
// Makes the folder and its missing parents.
BF_MUST_USE bf_status bf_folder_make(const char *path);

#endif
