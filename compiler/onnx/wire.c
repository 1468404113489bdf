#include "compiler/onnx/wire.h"

#include <string.h>

enum { MAX_VARINT_BYTES = 10, MAX_ALLOCATED = 1 << 30 };

void bf_reader_fail(bf_reader *reader, bf_status error) {
  if (reader->error)
    bf_status_free(error);
  else
    reader->error = error;
}

static bool damaged(bf_reader *reader, const void *where, const char *cause) {
  bf_reader_fail(reader,
                 bf_bad_input("at byte %td, %s. The file is damaged or is not ONNX. Download or export it again.",
                              (const char *)where - (const char *)reader->start, cause));
  return false;
}

static bf_bytes take(bf_bytes *rest, size_t size) {
  const bf_bytes front = {rest->data, size};
  *rest = (bf_bytes){(const char *)rest->data + size, rest->size - size};
  return front;
}

static bool cut_short(bf_reader *reader, const void *where) {
  return damaged(reader, where, "a field runs past the end of its data, as in a truncated download");
}

static bool take_number(bf_reader *reader, bf_bytes *rest, bf_wire_type type, uint64_t *value) {
  const uint8_t *at = rest->data;
  *value = 0;
  if (type != BF_VARINT) {
    const size_t size = type == BF_FIXED32 ? 4 : 8;
    if (size > rest->size) return cut_short(reader, at);
    memcpy(value, take(rest, size).data, size);
    return true;
  }
  for (size_t i = 0; i < MAX_VARINT_BYTES; i++) {
    if (i == rest->size) return cut_short(reader, at);
    *value |= (uint64_t)(at[i] & 0x7f) << 7 * i;
    if (at[i] & 0x80) continue;
    take(rest, i + 1);
    return true;
  }
  return damaged(reader, at, "a number is too long");
}

bool bf_fields_next(bf_fields *fields) {
  bf_reader *reader = fields->reader;
  const void *start = fields->rest.data;
  uint64_t tag = 0;
  if (reader->error || !fields->rest.size || !take_number(reader, &fields->rest, BF_VARINT, &tag)) return false;
  fields->number = tag >> 3;
  fields->type = (bf_wire_type)(tag & 7);
  if (!fields->number || (fields->type > BF_DELIMITED && fields->type != BF_FIXED32))
    return damaged(reader, start, "a field has an invalid tag");
  fields->bytes = (bf_bytes){fields->rest.data, 0};
  if (fields->type != BF_DELIMITED) return take_number(reader, &fields->rest, fields->type, &fields->value);
  if (!take_number(reader, &fields->rest, BF_VARINT, &fields->value)) return false;
  if (fields->value > fields->rest.size) return cut_short(reader, start);
  fields->bytes = take(&fields->rest, fields->value);
  return true;
}

static bool has_type(bf_fields *field, bf_wire_type type) {
  return field->type == type || damaged(field->reader, field->bytes.data, "a field has the wrong type");
}

double bf_float_of_bits(uint64_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

int64_t bf_field_int(bf_fields *field) { return has_type(field, BF_VARINT) ? (int64_t)field->value : 0; }

double bf_field_float(bf_fields *field) { return has_type(field, BF_FIXED32) ? bf_float_of_bits(field->value) : 0; }

bf_bytes bf_field_bytes(bf_fields *field) {
  has_type(field, BF_DELIMITED);
  return field->bytes;
}

const char *bf_field_string(bf_fields *field) {
  const bf_bytes bytes = bf_field_bytes(field);
  if (!bytes.size) return "";
  if (memchr(bytes.data, 0, bytes.size)) damaged(field->reader, bytes.data, "a name holds a zero byte");
  char *copy = bf_reader_alloc(field->reader, bytes.size + 1, 1);
  return copy ? memcpy(copy, bytes.data, bytes.size) : "";
}

void *bf_reader_alloc(bf_reader *reader, size_t count, size_t size) {
  if (count > (MAX_ALLOCATED - reader->allocated) / size) {
    bf_reader_fail(reader, bf_bad_input("its nodes, names and attributes need over 1 GiB, which is the limit. "
                                        "Split the model, or export it again if the file is damaged."));
    return NULL;
  }
  reader->allocated += count * size;
  return bf_arena_alloc(reader->arena, count, size);
}

void *bf_reader_list(bf_reader *reader, bf_bytes message, uint64_t number, size_t extra, size_t item_size) {
  size_t count = extra;
  for (bf_fields field = bf_fields_of(reader, message); bf_fields_next(&field);) count += field.number == number;
  return bf_reader_alloc(reader, count, item_size);
}

bool bf_numbers_next(bf_numbers *numbers, uint64_t *value) {
  bf_fields *field = &numbers->fields;
  while (!numbers->packed.size) {
    if (!bf_fields_next(field)) return false;
    if (field->number != numbers->number) continue;
    if (field->type != BF_DELIMITED) {
      *value = field->value;
      return has_type(field, numbers->type);
    }
    numbers->packed = field->bytes;
  }
  return take_number(field->reader, &numbers->packed, numbers->type, value);
}

size_t bf_numbers_count(bf_numbers numbers) {
  size_t count = 0;
  for (uint64_t value = 0; bf_numbers_next(&numbers, &value);) count++;
  return count;
}
