// The Blockfuse runtime: loads a compiled model (.bfm) and runs it. No CUDA header is needed.
#ifndef BLOCKFUSE_H
#define BLOCKFUSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BF_API __attribute__((visibility("default")))
#define BF_MUST_USE __attribute__((warn_unused_result))

// NULL for success, else an error that the receiver frees with bf_status_free.
typedef struct bf_error *bf_status;
#define BF_OK ((bf_status)NULL)

// The values are the command's exit codes.
typedef enum bf_code {
  BF_CODE_OK = 0,
  BF_CODE_FAILED = 1,      // a check failed: wrong values, a race, a device error
  BF_CODE_BAD_INPUT = 2,   // bad usage, or bad or unsupported input
  BF_CODE_UNAVAILABLE = 3  // this machine lacks something
} bf_code;

BF_API bf_code bf_status_code(bf_status status);
// The text lives until the status is freed. It is "" for success.
BF_API const char *bf_status_message(bf_status status);
BF_API void bf_status_free(bf_status status);

// The values are those of ONNX's TensorProto.DataType. A bool takes one byte.
typedef enum bf_dtype {
  BF_F32 = 1,
  BF_U8 = 2,
  BF_I8 = 3,
  BF_U16 = 4,
  BF_I16 = 5,
  BF_I32 = 6,
  BF_I64 = 7,
  BF_BOOL = 9,
  BF_F16 = 10,
  BF_F64 = 11,
  BF_U32 = 12,
  BF_U64 = 13,
  BF_BF16 = 16
} bf_dtype;

typedef struct bf_emulator_options {
  bool check;     // look for races, stray accesses and reads of memory that nothing wrote
  uint64_t seed;  // picks the order in which blocks and warps run
} bf_emulator_options;

// What the emulator counts. A GPU counts nothing.
typedef struct bf_counters {
  uint64_t warp_instructions, mma_flops;
  uint64_t global_read_bytes, global_write_bytes;
  uint64_t global_sectors;  // 32 bytes each, per request
  uint64_t shared_wavefronts, shared_wavefronts_ideal;
} bf_counters;

#ifdef __cplusplus
}
#endif
#endif
