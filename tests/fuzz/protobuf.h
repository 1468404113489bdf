// Changes one field of a protobuf message and keeps the lengths around it right. A change of plain bytes mostly breaks
// the framing, and never gets as far as an operator's attributes.
#ifndef BF_TESTS_FUZZ_PROTOBUF_H
#define BF_TESTS_FUZZ_PROTOBUF_H

#include <stddef.h>
#include <stdint.h>

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

// As LLVMFuzzerCustomMutator. One time in four it leaves the change to libFuzzer.
size_t bf_fuzz_mutate_protobuf(uint8_t *data, size_t size, size_t capacity, unsigned seed);

#endif
