// A hash table from byte strings to pointers. A zeroed one is empty. Keys are copied; values are borrowed.
#ifndef BF_BASE_TABLE_H
#define BF_BASE_TABLE_H

#include "base/memory.h"

typedef struct bf_table {
  struct bf_table_slot *slots;
  size_t count, capacity;
  bf_arena keys;
} bf_table;

// NULL if the key is absent.
void *bf_table_get(const bf_table *table, const void *key, size_t key_bytes);
// Adds the key, or replaces its value.
void bf_table_put(bf_table *table, const void *key, size_t key_bytes, const void *value);
void bf_table_free(bf_table *table);

#endif
