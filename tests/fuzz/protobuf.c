#include "tests/fuzz/protobuf.h"

#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5, MOST_FIELDS = 256 };

typedef struct field {
  uint64_t key, number;
  bf_bytes whole, payload;
} field;

static size_t pick(unsigned *seed, size_t count) { return (size_t)rand_r(seed) % count; }

static bool read_varint(const char **at, const char *end, uint64_t *value) {
  *value = 0;
  for (int shift = 0; *at < end && shift < 64; shift += 7) {
    *value |= (uint64_t)(**at & 0x7f) << shift;
    if (!(*(*at)++ & 0x80)) return true;
  }
  return false;
}

static void write_varint(bf_text *out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bf_text_append(out, &(char){(char)(value | 0x80)}, 1);
  bf_text_append(out, &(char){(char)value}, 1);
}

// 0 if the bytes are not a message.
static size_t split(bf_bytes message, field *fields) {
  size_t count = 0;
  for (const char *at = message.data, *end = at + message.size; at < end; count++) {
    const char *start = at;
    field f = {0};
    if (count == MOST_FIELDS || !read_varint(&at, end, &f.key) || f.key < 8) return 0;
    const uint64_t kind = f.key & 7;
    if (kind != FIXED32 && kind != FIXED64 && (kind > BYTES || !read_varint(&at, end, &f.number))) return 0;
    f.payload = (bf_bytes){at, kind == BYTES ? f.number : kind == FIXED64 ? 8 : kind == FIXED32 ? 4 : 0};
    if (f.payload.size > (size_t)(end - at)) return 0;
    at += f.payload.size;
    f.whole = (bf_bytes){start, (size_t)(at - start)};
    fields[count] = f;
  }
  return count;
}

static uint64_t odd_integer(unsigned *seed, uint64_t old) {
  static const int64_t edges[] = {0,       0,         1,         -1,        INT32_MAX, INT32_MIN,
                                  1 << 20, 1LL << 32, 1LL << 39, 1LL << 62, INT64_MAX, INT64_MIN};
  const size_t way = pick(seed, 4);
  if (way == 0) return old + pick(seed, 5) - 2;
  return way == 1 ? pick(seed, 24) - 6 : (uint64_t)edges[pick(seed, BF_COUNT(edges))];
}

// As a list of int64, as a list of floats, or as any bytes.
static void change_payload(unsigned *seed, bool may_resize, bf_text *payload) {
  static const float floats[] = {0, -1, 1e-30F, 0.3F, 1e9F, 3e38F, INFINITY, -INFINITY, NAN};
  if (payload->length && payload->length % 8 == 0 && pick(seed, 4)) {
    char *at = payload->chars + 8 * pick(seed, payload->length / 8);
    uint64_t value = 0;
    memcpy(&value, at, sizeof value);
    memcpy(at, &(uint64_t){odd_integer(seed, value)}, sizeof value);
  } else if (payload->length && payload->length % 4 == 0 && (!may_resize || pick(seed, 2))) {
    memcpy(payload->chars + 4 * pick(seed, payload->length / 4), &floats[pick(seed, BF_COUNT(floats))], sizeof(float));
  } else {
    const size_t size = payload->length;
    bf_text_append(payload, "room for a longer name", 22);
    payload->length = size && !pick(seed, 4) ? 0 : LLVMFuzzerMutate((uint8_t *)payload->chars, size, payload->length);
  }
}

static bool change_message(unsigned *seed, bf_bytes message, int depth, bf_text *out);

static void change_field(unsigned *seed, const field *f, int depth, bf_text *out) {
  write_varint(out, f->key);
  if ((f->key & 7) == VARINT) {
    write_varint(out, odd_integer(seed, f->number));
    return;
  }
  const bool sized = (f->key & 7) == BYTES;
  bf_text payload = {0};
  if (!sized || !change_message(seed, f->payload, depth + 1, &payload)) {
    bf_text_append(&payload, f->payload.data, f->payload.size);
    change_payload(seed, sized, &payload);
  }
  if (sized) write_varint(out, payload.length);
  bf_text_append(out, payload.chars, payload.length);
  bf_text_free(&payload);
}

static bool change_message(unsigned *seed, bf_bytes message, int depth, bf_text *out) {
  field fields[MOST_FIELDS];
  const size_t count = depth < 16 ? split(message, fields) : 0;
  if (!count) return false;
  size_t chosen = pick(seed, count);
  for (int again = depth ? 0 : 8; again > 0; again--) {  // the graph is one field of many, and matters most
    const size_t other = pick(seed, count);
    if (fields[other].whole.size > fields[chosen].whole.size) chosen = other;
  }
  const size_t way = pick(seed, depth ? 12 : 40);
  for (size_t i = 0; i < count; i++) {
    const size_t copies = i != chosen ? 1 : way == 0 ? 0 : way == 1 ? 2 : 1;
    if (i == chosen && way > 1) {
      change_field(seed, &fields[i], depth, out);
    } else {
      for (size_t k = 0; k < copies; k++) bf_text_append(out, fields[i].whole.data, fields[i].whole.size);
    }
  }
  return true;
}

size_t bf_fuzz_mutate_protobuf(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  bf_text changed = {0};
  const bool done = pick(&seed, 4) && change_message(&seed, (bf_bytes){data, size}, 0, &changed) && changed.length &&
                    changed.length <= capacity;
  if (done) memcpy(data, changed.chars, changed.length);
  size = done ? changed.length : LLVMFuzzerMutate(data, size, capacity);
  bf_text_free(&changed);
  return size;
}
