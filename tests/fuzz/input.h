// What the fuzz targets share.
#ifndef BF_TESTS_FUZZ_INPUT_H
#define BF_TESTS_FUZZ_INPUT_H

#include "base/tensor.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// Writes the bytes as the only file in a folder of the process's own, and returns its path.
const char *bf_fuzz_file(const uint8_t *data, size_t size);
// Reads the first and the last byte, so that the sanitizer sees data that is shorter than it claims.
void bf_fuzz_touch(const void *data, size_t size);
// Frees the status, and aborts if it is a failure with no message. Returns whether it was a success.
bool bf_fuzz_accepted(bf_status status);

#endif
