// Walks protobuf's wire format in place. Nothing outside the given bytes is read.
#ifndef BF_COMPILER_ONNX_WIRE_H
#define BF_COMPILER_ONNX_WIRE_H

#include "base/file.h"
#include "base/memory.h"

typedef enum bf_wire_type { BF_VARINT = 0, BF_FIXED64 = 1, BF_DELIMITED = 2, BF_FIXED32 = 5 } bf_wire_type;

// The first error sticks, and after it every message reads as empty. So a parser checks once, at its end.
typedef struct bf_reader {
  const void *start;  // of the file, for offsets in messages
  bf_arena *arena;
  size_t allocated;
  bf_status error;
} bf_reader;

// A position among a message's fields, and the field that was read last.
typedef struct bf_fields {
  bf_reader *reader;
  bf_bytes rest;
  uint64_t number;
  bf_wire_type type;
  uint64_t value;  // unless it is delimited
  bf_bytes bytes;  // where it lies in the file, without its tag and length
} bf_fields;

static inline bf_fields bf_fields_of(bf_reader *reader, bf_bytes message) {
  return (bf_fields){.reader = reader, .rest = message};
}
bool bf_fields_next(bf_fields *fields);

// The current field. One of another wire type is an error.
int64_t bf_field_int(bf_fields *field);
double bf_field_float(bf_fields *field);
bf_bytes bf_field_bytes(bf_fields *field);
// A copy in the reader's arena. A zero byte in it is an error.
const char *bf_field_string(bf_fields *field);

// Zeroed room for an item for each field `number` in `message`, and for `extra` more.
void *bf_reader_list(bf_reader *reader, bf_bytes message, uint64_t number, size_t extra, size_t item_size);
// Zeroed room, or NULL and an error when the file's description of itself outgrows any real model's.
void *bf_reader_alloc(bf_reader *reader, size_t count, size_t size);
// Takes over `error`, and keeps it if it is the first.
void bf_reader_fail(bf_reader *reader, bf_status error);

// The numbers of one repeated field, packed or not, in any number of pieces.
typedef struct bf_numbers {
  bf_fields fields;
  uint64_t number;
  bf_wire_type type;
  bf_bytes packed;
} bf_numbers;

static inline bf_numbers bf_numbers_of(bf_reader *reader, bf_bytes message, uint64_t number, bf_wire_type type) {
  return (bf_numbers){.fields = bf_fields_of(reader, message), .number = number, .type = type};
}
// Gives a float as its bits.
bool bf_numbers_next(bf_numbers *numbers, uint64_t *value);
size_t bf_numbers_count(bf_numbers numbers);
double bf_float_of_bits(uint64_t bits);

#endif
