// Recognises the files that people pass by mistake for an ONNX model or tensor.
#ifndef BF_COMPILER_ONNX_ACCIDENT_H
#define BF_COMPILER_ONNX_ACCIDENT_H

#include "base/file.h"

// Takes over the status of parsing `file`. A failure is replaced by a plainer one if the file is of a known other kind.
BF_MUST_USE bf_status bf_onnx_explain_failure(bf_bytes file, bf_status status);
// Refuses a Git LFS pointer. Files of raw data need this, as any bytes parse.
BF_MUST_USE bf_status bf_refuse_lfs_pointer(bf_bytes file);

#endif
