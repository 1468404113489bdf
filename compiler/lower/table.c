#include "compiler/lower/table.h"

#include <string.h>

#define BF_OPERATOR_FILE(file) extern BF_OPERATORS(file);
#include "operator_files.inc"
#undef BF_OPERATOR_FILE

static const bf_operator *const tables[] = {
#define BF_OPERATOR_FILE(file) bf_operators_##file,
#include "operator_files.inc"  // NOLINT(readability-duplicate-include)
#undef BF_OPERATOR_FILE
};

const bf_operator *bf_operator_at(size_t index) {
  for (size_t i = 0; i < BF_COUNT(tables); i++)
    for (const bf_operator *row = tables[i]; row->name; row++)
      if (index-- == 0) return row;
  return NULL;
}

static bool serves(const bf_operator *row, const char *domain, const char *name, int opset) {
  return *row->name == *name && strcmp(row->name, name) == 0 && strcmp(row->domain ? row->domain : "", domain) == 0 &&
         opset >= row->since && (!row->until || opset <= row->until);
}

const bf_operator *bf_operator_find(const char *domain, const char *name, int opset) {
  if (*domain ? opset < 1 : opset < BF_OLDEST_OPSET || opset > BF_NEWEST_OPSET) return NULL;
  for (size_t i = 0; i < BF_COUNT(tables); i++)
    for (const bf_operator *row = tables[i]; row->name; row++)
      if (serves(row, domain, name, opset)) return row;
  return NULL;
}
