#include "kerneldb/sources.h"

#include <string.h>

const char *bf_kernel_source_text(const char *name) {
  const bf_kernel_source *source = bf_kernel_sources;
  while (strcmp(source->name, name) != 0) source++;
  return source->text;
}
