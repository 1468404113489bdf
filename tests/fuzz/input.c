#include "tests/fuzz/input.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = "fuzz-XXXXXX", path[sizeof folder + 8];
static int descriptor = -1;

static void remove_folder(void) {
  unlink(path);
  rmdir(folder);
}

const char *bf_fuzz_file(const uint8_t *data, size_t size) {
  if (descriptor < 0 && mkdtemp(folder)) {
    snprintf(path, sizeof path, "%s/input", folder);
    descriptor = open(path, O_WRONLY | O_CREAT, 0600);
    atexit(remove_folder);
  }
  if (pwrite(descriptor, data, size, 0) != (ssize_t)size || ftruncate(descriptor, (off_t)size) != 0) abort();
  return path;
}

void bf_fuzz_touch(const void *data, size_t size) {
  static volatile char sink;
  if (size) sink = (char)(sink ^ ((const char *)data)[0] ^ ((const char *)data)[size - 1]);
}

bool bf_fuzz_accepted(bf_status status) {
  if (!status) return true;
  if (!*bf_status_message(status)) abort();
  bf_status_free(status);
  return false;
}
