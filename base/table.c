#include "base/table.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct bf_table_slot {
  const void *key, *value;
  size_t key_bytes;
  uint64_t hash;
};

static struct bf_table_slot *find(const bf_table *table, const void *key, size_t key_bytes, uint64_t hash) {
  for (size_t at = hash;; at++) {
    struct bf_table_slot *slot = &table->slots[at & (table->capacity - 1)];
    if (!slot->key) return slot;
    if (slot->hash == hash && slot->key_bytes == key_bytes && (!key_bytes || memcmp(slot->key, key, key_bytes) == 0))
      return slot;
  }
}

static void enlarge(bf_table *table) {
  struct bf_table_slot *old = table->slots;
  const size_t old_capacity = table->capacity;
  table->capacity = old_capacity ? old_capacity * 2 : 16;
  table->slots = bf_alloc(table->capacity, sizeof *old);
  for (size_t i = 0; i < old_capacity; i++)
    if (old[i].key) *find(table, old[i].key, old[i].key_bytes, old[i].hash) = old[i];
  free(old);
}

void *bf_table_get(const bf_table *table, const void *key, size_t key_bytes) {
  return table->count ? (void *)find(table, key, key_bytes, XXH64(key, key_bytes, 0))->value : NULL;
}

void bf_table_put(bf_table *table, const void *key, size_t key_bytes, const void *value) {
  if (table->count * 2 >= table->capacity) enlarge(table);
  const uint64_t hash = XXH64(key, key_bytes, 0);
  struct bf_table_slot *slot = find(table, key, key_bytes, hash);
  if (!slot->key) {
    *slot = (struct bf_table_slot){bf_arena_copy(&table->keys, key, key_bytes), NULL, key_bytes, hash};
    table->count++;
  }
  slot->value = value;
}

void bf_table_free(bf_table *table) {
  free(table->slots);
  bf_arena_free(&table->keys);
  *table = (bf_table){0};
}
