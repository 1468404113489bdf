// Exporters name a derived dimension by its formula, such as "past_sequence_length + 1" or "2*s0".
#include <ctype.h>
#include <string.h>

#include "compiler/onnx/dims.h"

typedef struct parser {
  const char *at;
  const bf_table *values;
  int depth;
  bool failed;
} parser;

static bool accept(parser *p, const char *token) {
  p->at += strspn(p->at, " ");
  if (strncmp(p->at, token, strlen(token)) != 0) return false;
  p->at += strlen(token);
  return true;
}

static int64_t in_range(parser *p, __int128 value) {
  p->failed |= value > BF_MAX_ELEMENTS || value < -BF_MAX_ELEMENTS;
  return p->failed ? 0 : (int64_t)value;
}

static int64_t sum(parser *p);

static int64_t operand(parser *p) {
  if (p->depth < BF_MAX_NESTING && accept(p, "(")) {
    p->depth++;
    const int64_t value = sum(p);
    p->depth--;
    p->failed |= !accept(p, ")");
    return value;
  }
  const char *start = p->at;
  while (isalnum((unsigned char)*p->at) || *p->at == '_') p->at++;
  const size_t length = (size_t)(p->at - start);
  if (length && strspn(start, "0123456789") == length) return in_range(p, strtoll(start, NULL, 10));
  const int64_t *value = bf_table_get(p->values, start, length);
  p->failed |= !value || *value < 0;
  return value ? in_range(p, *value) : 0;
}

static int64_t product(parser *p) {
  int64_t value = operand(p);
  for (;;) {
    if (accept(p, "*")) {
      value = in_range(p, (__int128)value * operand(p));
    } else if (accept(p, "//")) {
      const int64_t divisor = operand(p);
      p->failed |= divisor <= 0;
      value = p->failed ? 0 : value / divisor - (value % divisor < 0);
    } else {
      return value;
    }
  }
}

static int64_t sum(parser *p) {
  int64_t value = product(p);
  for (;;) {
    const int sign = accept(p, "+") ? 1 : accept(p, "-") ? -1 : 0;
    if (!sign) return value;
    value = in_range(p, value + sign * product(p));
  }
}

bool bf_dim_formula(const char *text, const bf_table *values, int64_t *out) {
  parser p = {.at = text, .values = values};
  *out = sum(&p);
  return !p.failed && !*p.at && *out >= 0;
}
