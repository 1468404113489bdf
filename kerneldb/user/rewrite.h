// Makes a user's CUDA code fit to run as a task.
#ifndef BF_KERNELDB_USER_REWRITE_H
#define BF_KERNELDB_USER_REWRITE_H

#include "base/memory.h"
#include "compiler/user_kernel.h"

// Reads `code` and sets the kernel's source, function, shared_bytes and leaves_early, with strings in `arena`. The rest
// of the kernel is filled already. A refusal starts with `file`, a line and a column, and shows that line.
BF_MUST_USE bf_status bf_user_rewrite(const char *code, const char *file, bf_arena *arena, bf_user_kernel *kernel);

#endif
