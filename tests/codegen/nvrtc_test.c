#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codegen/cache.h"
#include "tests/runtime/support.h"

static const char small[] =
    "extern \"C\" __global__ void k(int *p) { asm volatile(\"// bf.task %0;\" ::\"r\"(*p)); *p = 1; }";

static int use_new_cache(void **state) {
  *state = (void *)mkdtemp((char *)bf_scratch("cache-XXXXXX"));
  return setenv("BLOCKFUSE_CACHE", *state, 1);
}

static glob_t entries(void **state) {
  bf_text pattern = {0};
  bf_text_printf(&pattern, "%s/compiled/*", (const char *)*state);
  glob_t found = {0};
  glob(pattern.chars, 0, NULL, &found);
  bf_text_free(&pattern);
  return found;
}

static size_t entry_count(void **state) {
  glob_t found = entries(state);
  const size_t count = found.gl_pathc;
  globfree(&found);
  return count;
}

static bool same_code(const bf_device_code *a, const bf_device_code *b) {
  return strcmp(a->ptx.data, b->ptx.data) == 0 && a->ptx.size == b->ptx.size && a->cubin.size == b->cubin.size &&
         memcmp(a->cubin.data, b->cubin.data, a->cubin.size) == 0 && a->registers == b->registers;
}

static void gives_ptx_with_its_comments_and_a_cubin(void **state) {
  static const struct {
    int sm;
    const char *target;
  } cases[] = {{80, ".target sm_80"}, {90, ".target sm_90a"}};
  for (size_t i = 0; i < BF_COUNT(cases); i++) {
    bf_device_code code;
    bf_expect_ok(bf_device_compile(small, cases[i].sm, true, &code));
    assert_true(strstr(code.ptx.data, cases[i].target) && strstr(code.ptx.data, "// bf.task %r"));
    assert_true(bf_starts_with(code.cubin, "\177ELF") && code.ptx.size == strlen(code.ptx.data));
    assert_true(code.registers > 0 && code.spill_bytes == 0 && code.stack_bytes == 0);
    bf_device_code_free(&code);
  }
  assert_int_equal(entry_count(state), 2);
}

static void reports_the_hungriest_entry(void **state) {
  bf_device_code code;
  bf_expect_ok(bf_device_compile(bf_file_text(BF_SOURCE_DIR "/tests/codegen/spills.cu"), 80, false, &code));
  assert_int_equal(code.registers, 32);
  assert_true(code.spill_bytes >= (64 - 32) * 4 && code.stack_bytes >= (64 - 32) * 4);
  assert_int_equal(entry_count(state), 0);
  bf_device_code_free(&code);
}

static void says_why_it_cannot_compile(void **state) {
  bf_device_code code;
  bf_expect_error(bf_device_compile("int x = missing;", 80, true, &code), BF_CODE_FAILED, "\"missing\" is undefined");
  bf_expect_error(bf_device_compile(small, 11, true, &code), BF_CODE_UNAVAILABLE, "cannot compile for sm_11");
  assert_true(!code.ptx.data && entry_count(state) == 0);
}

static ino_t compile_and_find_entry(void **state, const bf_device_code *expected) {
  bf_device_code code;
  bf_expect_ok(bf_device_compile(small, 80, true, &code));
  assert_true(same_code(&code, expected));
  bf_device_code_free(&code);
  glob_t found = entries(state);
  struct stat info = {0};
  assert_true(found.gl_pathc == 1 && stat(found.gl_pathv[0], &info) == 0);
  globfree(&found);
  return info.st_ino;
}

static void reuses_an_entry_and_replaces_a_damaged_one(void **state) {
  bf_device_code expected;
  bf_expect_ok(bf_device_compile(small, 80, false, &expected));
  const ino_t first = compile_and_find_entry(state, &expected);
  assert_int_equal(compile_and_find_entry(state, &expected), first);
  glob_t found = entries(state);
  static const off_t places[] = {0, 15, 16, 100, 1000};
  for (size_t i = 0; i < 2 * BF_COUNT(places); i++) {
    const int file = open(found.gl_pathv[0], O_WRONLY);
    assert_true(i % 2 ? ftruncate(file, places[i / 2]) == 0 : pwrite(file, "\177\177", 2, places[i / 2]) == 2);
    struct stat damaged;
    fstat(file, &damaged);
    assert_int_not_equal(compile_and_find_entry(state, &expected), damaged.st_ino);
    close(file);
  }
  globfree(&found);
  bf_device_code_free(&expected);
}

static void *compile_small(void *code) { return bf_device_compile(small, 80, true, code); }

static void compiles_at_the_same_time_agree(void **state) {
  pthread_t threads[4];
  bf_device_code codes[BF_COUNT(threads)];
  for (size_t i = 0; i < BF_COUNT(threads); i++) pthread_create(&threads[i], NULL, compile_small, &codes[i]);
  for (size_t i = 0; i < BF_COUNT(threads); i++) {
    void *status = NULL;
    pthread_join(threads[i], &status);
    bf_expect_ok(status);
    compile_and_find_entry(state, &codes[i]);
    bf_device_code_free(&codes[i]);
  }
}

static void works_with_a_cache_that_cannot_be_written(void **state) {
  (void)state;
  setenv("BLOCKFUSE_CACHE", BF_SOURCE_DIR "/CMakeLists.txt", 1);
  bf_device_code code;
  bf_expect_ok(bf_device_compile(small, 80, true, &code));
  bf_device_code_free(&code);
}

static void trims_what_was_used_longest_ago(void **state) {
  static const char data[1000] = {0};
  bf_device_code code = {.ptx = {"", 0}, .cubin = {data, sizeof data}};
  for (uint64_t key = 1; key <= 3; key++) bf_cache_store((bf_digest){key, 0}, &code);
  glob_t found = entries(state);
  for (size_t i = 0; i < found.gl_pathc; i++)
    utimensat(AT_FDCWD, found.gl_pathv[i], (struct timespec[]){{0, 0}, {(time_t)i + 1, 0}}, 0);
  globfree(&found);
  assert_true(bf_cache_load((bf_digest){1, 0}, &code));
  bf_device_code_free(&code);
  bf_cache_trim(2500);
  assert_int_equal(entry_count(state), 2);
  assert_false(bf_cache_load((bf_digest){2, 0}, &code));
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup(name, use_new_cache)
  const struct CMUnitTest tests[] = {TEST(gives_ptx_with_its_comments_and_a_cubin),
                                     TEST(reports_the_hungriest_entry),
                                     TEST(says_why_it_cannot_compile),
                                     TEST(reuses_an_entry_and_replaces_a_damaged_one),
                                     TEST(compiles_at_the_same_time_agree),
                                     TEST(works_with_a_cache_that_cannot_be_written),
                                     TEST(trims_what_was_used_longest_ago)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
