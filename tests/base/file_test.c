#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/runtime/support.h"

static bf_status write_text(const char *path, const char *text) {
  return bf_file_write(path, &(bf_bytes){text, strlen(text)}, 1);
}

static void writes_its_parts_in_order(void **state) {
  (void)state;
  bf_expect_ok(bf_folder_make(bf_scratch("a/b//c/")));
  const bf_bytes parts[] = {{"one ", 4}, {NULL, 0}, {"two", 3}};
  bf_expect_ok(bf_file_write(bf_scratch("a/b/c/file"), parts, BF_COUNT(parts)));
  assert_string_equal(bf_file_text(bf_scratch("a/b/c/file")), "one two");
  bf_expect_ok(bf_file_write(bf_scratch("a/b/c/file"), NULL, 0));
  assert_string_equal(bf_file_text(bf_scratch("a/b/c/file")), "");
  assert_int_equal(bf_count_entries(bf_scratch("a/b/c")), 1);
}

static void keeps_links_and_permissions(void **state) {
  (void)state;
  bf_expect_ok(write_text(bf_scratch("private"), "old"));
  assert_int_equal(chmod(bf_scratch("private"), 0600), 0);
  assert_int_equal(symlink("private", bf_scratch("link")), 0);
  bf_expect_ok(write_text(bf_scratch("link"), "new"));
  assert_string_equal(bf_file_text(bf_scratch("private")), "new");
  struct stat info;
  assert_true(lstat(bf_scratch("private"), &info) == 0 && (info.st_mode & 0777) == 0600);
  assert_true(bf_file_same(bf_scratch("link"), bf_scratch("private")));
}

static void names_the_path_and_the_cause(void **state) {
  (void)state;
  bf_bytes file;
  bf_expect_ok(write_text(bf_scratch("plain"), "text"));
  assert_int_equal(mkfifo(bf_scratch("pipe"), 0600), 0);
  bf_expect_error(bf_file_map(bf_scratch("absent"), &file), BF_CODE_BAD_INPUT, "absent: cannot read: No such file");
  bf_expect_error(bf_file_map(bf_scratch(""), &file), BF_CODE_BAD_INPUT, "Is a directory");
  bf_expect_error(bf_file_map(bf_scratch("pipe"), &file), BF_CODE_BAD_INPUT, "pipe: is a pipe");
  bf_expect_error(write_text(bf_scratch("absent/file"), "text"), BF_CODE_BAD_INPUT, "file: cannot write: No such file");
  bf_expect_error(write_text(bf_scratch(""), "text"), BF_CODE_BAD_INPUT, "Is a directory");
  bf_expect_error(bf_folder_make(bf_scratch("plain")), BF_CODE_BAD_INPUT, "Not a directory");
  bf_expect_error(bf_folder_make(bf_scratch("plain/below")), BF_CODE_BAD_INPUT, "Not a directory");
}

// Past the limit on file size a write fails, or the kernel kills the process in the middle of it.
static int overwrite_past_the_limit(const char *path, bool killed) {
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGXFSZ, killed ? SIG_DFL : SIG_IGN);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, 4});
    _exit((int)bf_status_code(write_text(path, "a longer text")));
  }
  int how = 0;
  waitpid(child, &how, 0);
  return WIFSIGNALED(how) ? -WTERMSIG(how) : WEXITSTATUS(how);
}

static void a_full_disk_or_a_kill_leaves_the_old_file_alone(void **state) {
  (void)state;
  bf_expect_ok(bf_folder_make(bf_scratch("full")));
  bf_expect_ok(write_text(bf_scratch("full/file"), "old"));
  for (int killed = 0; killed < 2; killed++) {
    assert_int_equal(overwrite_past_the_limit(bf_scratch("full/file"), killed), killed ? -SIGXFSZ : BF_CODE_BAD_INPUT);
    assert_string_equal(bf_file_text(bf_scratch("full/file")), "old");
    assert_int_equal(bf_count_entries(bf_scratch("full")), 1);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(writes_its_parts_in_order),
                                     cmocka_unit_test(keeps_links_and_permissions),
                                     cmocka_unit_test(names_the_path_and_the_cause),
                                     cmocka_unit_test(a_full_disk_or_a_kill_leaves_the_old_file_alone)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
