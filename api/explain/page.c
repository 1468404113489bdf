// Fills in page/index.html, where {{NAME}} stands for another of the page's files, the report or the tasks.
#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "api/explain/explanation.h"
#include "api/explain/page_files.h"

static const char *file_text(const char *name) {
  size_t at = 0;
  while (at < bf_page_file_count && strcmp(bf_page_files[at].name, name) != 0) at++;
  assert(at < bf_page_file_count);
  return bf_page_files[at].text;
}

// With no '<' left, a name cannot end the <script> element that holds the JSON.
static void append_report(bf_text *text, const cJSON *report) {
  char *json = cJSON_PrintUnformatted(report);
  bf_text valid = {0};
  bf_text_append_utf8(&valid, json ? json : "{}");
  for (const char *at = valid.chars; *at;) {
    const size_t length = strcspn(at, "<");
    bf_text_append(text, at, length);
    at += length;
    if (!*at) break;
    bf_text_printf(text, "\\u003c");
    at++;
  }
  bf_text_free(&valid);
  cJSON_free(json);
}

static void append_tasks(bf_text *text, const bf_explanation *e) {
  bf_text_printf(text, "[");
  for (size_t task = 0; task < e->bfm.artifact.task_count; task++) {
    const bf_task_stamps *s = &e->stamps[task];
    bf_text_printf(text, "%s%" PRIu32 ",%" PRIu32 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64, task ? "," : "",
                   e->bfm.artifact.task_notes[task].op, s->block, s->end ? s->start : 0,
                   s->end ? s->waited - s->start : 0, s->end - s->waited);
  }
  bf_text_printf(text, "]");
}

void bf_explanation_page(bf_text *text, const bf_explanation *e, const cJSON *report) {
  const char *at = file_text("index.html");
  for (const char *mark; (mark = strstr(at, "{{"));) {
    bf_text_append(text, at, (size_t)(mark - at));
    bf_text name = {0};
    bf_text_append(&name, mark + 2, strcspn(mark + 2, "}"));
    if (strcmp(name.chars, "report") == 0) {
      append_report(text, report);
    } else if (strcmp(name.chars, "tasks") == 0) {
      append_tasks(text, e);
    } else {
      bf_text_printf(text, "%s", file_text(name.chars));
    }
    at = mark + name.length + strlen("{{}}");
    bf_text_free(&name);
  }
  bf_text_printf(text, "%s", at);
}
